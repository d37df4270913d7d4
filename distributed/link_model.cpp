#include "distributed/link_model.h"

#include <algorithm>
#include <map>
#include <set>

namespace quaver {
namespace {

// How a group lies on the hosts.
struct Spread {
  int ranks;
  int hosts;

  int neighbours() const { return ranks / hosts; }  // on one host
};

Spread spread_of(const World& group, int host_size) {
  std::set<int> hosts;
  for (int member = 0; member < group.size(); ++member) hosts.insert(group.job_rank(member) / host_size);
  return {group.size(), static_cast<int>(hosts.size())};
}

struct Transfer {
  double latency_s = 0;
  double seconds = 0;
  int sms = 0;
};

Transfer ring_transfer(const LinkModel& links, const Spread& spread, const Collective& call) {
  using enum Collective::Kind;
  const int rounds = call.kind == all_reduce ? 2 : 1;
  // A root's whole tensor passes every link. Otherwise a rank's own piece does not.
  const double share = call.kind == reduce || call.kind == broadcast ? 1 : 1 - 1.0 / spread.ranks;
  double rate =
      call.kind == all_reduce && spread.ranks == links.host_size ? links.nvswitch_all_reduce : links.nvswitch;
  if (spread.hosts > 1) rate = std::min(links.ring_over_hosts, spread.neighbours() * links.port);
  const double hops_s =
      (spread.ranks - spread.hosts) * links.hop_in_host_s + (spread.hosts - 1) * links.hop_between_hosts_s;
  return {links.ring_latency_s + rounds * hops_s,
          rounds * share * static_cast<double>(call.tensor.bytes()) / rate,
          spread.hosts > 1 ? links.ring_over_hosts_sms : links.ring_sms};
}

// One rank exchanges `bytes` with each of the others, through NVSwitch and its own port at once.
Transfer direct_transfer(const LinkModel& links, const Spread& spread, int64_t bytes) {
  const double seconds_a_byte =
      std::max((spread.neighbours() - 1) / links.nvswitch, (spread.ranks - spread.neighbours()) / links.port);
  return {.seconds = static_cast<double>(bytes) * seconds_a_byte, .sms = links.send_sms};
}

}  // namespace

LinkModel LinkModel::at_bandwidth(double share) const {
  LinkModel links = *this;
  for (double* rate : {&links.nvswitch, &links.nvswitch_all_reduce, &links.port, &links.ring_over_hosts})
    *rate *= share;
  return links;
}

LinkUse link_use(const LinkModel& links, const World& group, const std::vector<Collective>& calls) {
  using enum Collective::Kind;
  const Spread spread = spread_of(group, links.host_size);
  Transfer all{.latency_s = links.least_latency_s};
  const auto add = [&](const Transfer& one) {
    const int sms = std::min(one.sms, links.most_sms.value_or(one.sms));
    all = {std::max(all.latency_s, one.latency_s), all.seconds + one.seconds * one.sms / sms,
           std::max(all.sms, sms)};
  };
  std::map<std::pair<Collective::Kind, int>, int64_t> by_peer;
  int64_t busiest = 0;
  for (const Collective& call : calls) {
    if (call.kind == send || call.kind == receive) {
      busiest = std::max(busiest, by_peer[{call.kind, call.rank}] += call.tensor.bytes());
    } else if (call.kind == all_to_all) {
      add(direct_transfer(links, spread, call.tensor.bytes() / spread.ranks));
    } else {
      add(ring_transfer(links, spread, call));
    }
  }
  if (busiest > 0) add(direct_transfer(links, spread, busiest));
  return {all.latency_s + all.seconds + std::min(all.seconds, links.ramp_s), all.sms};
}

}  // namespace quaver
