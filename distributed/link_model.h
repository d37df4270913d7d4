#pragma once

#include <optional>

#include "distributed/world.h"
#include "kernels/ops/collectives.h"

namespace quaver {

// A cluster whose hosts have H100s on NVSwitch, each with a 400 Gb/s InfiniBand port. The figures are
// published ones, whose sources are in docs/clusters.md. Rates are bus bandwidths, in bytes a second one way.
struct LinkModel {
  int host_size = 8;
  double nvswitch = 370e9;
  double nvswitch_all_reduce = 480e9;  // a whole host's, summed in the switch
  double port = 48e9;
  double ring_over_hosts = 360e9;  // through all ports of a host

  double least_latency_s = 40e-6;
  double ring_latency_s = 8.4e-6;
  double hop_in_host_s = 3.4e-6;
  double hop_between_hosts_s = 14e-6;
  // So much of a transfer runs at half the rate, which gives an all-reduce of 64 MiB 72% of the peak.
  double ramp_s = 39e-6;

  int ring_sms = 24;
  int ring_over_hosts_sms = 16;
  int send_sms = 32;
  std::optional<int> most_sms;  // a call that gets fewer than it wants is slower in proportion

  // With every rate multiplied by `share`.
  LinkModel at_bandwidth(double share) const;
};

struct LinkUse {
  double seconds = 0;
  int sms = 0;  // that nothing else can use meanwhile
};

// What the calls of one op take among the ranks of `group`: their latency once, and each one's bytes through
// its busiest link. Only this rank's sends and receives are known, so every rank is taken to exchange with a
// peer what this one does.
LinkUse link_use(const LinkModel& links, const World& group, const std::vector<Collective>& calls);

}  // namespace quaver
