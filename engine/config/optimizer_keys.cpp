#include "engine/config/optimizer_keys.h"

#include <fmt/format.h>

#include <cmath>

namespace quaver::config {
namespace {

constexpr double kHeadRate = 0.11;  // over the root of the width

// A derived default is written into every run's config, where three digits read better than seventeen.
double three_digits(double rate) { return std::stod(fmt::format("{:.3g}", rate)); }

void set_muon_defaults(OptimizerConfig& optimizer) {
  optimizer.schedule.lr = 0.01;
  optimizer.schedule.decay = Decay::wsd;
  optimizer.warmup_share = 0.02;
  optimizer.betas = {0.8, 0.99};
  optimizer.eps = 1e-10;
}

}  // namespace

// clang-format off
void add_optimizer_kind(Schema& s, Config& config) {
  using enum OptimizerKind;
  add(s, "optimizer.kind", choice(config.optimizer.kind, {{"adamw", adamw}, {"muon", muon}}),
      "`muon` is Muon for the layers' matrices and AdamW for the rest. Without `model.from` it brings "
      "[its own defaults](optimizers.md#defaults).")
      .then([&] { if (pretrains_with_muon(config)) set_muon_defaults(config.optimizer); }).fixed();
}

void add_update_rules(Schema& s, Config& config) {
  OptimizerConfig& optimizer = config.optimizer;
  const ModelSpec& model = config.model;
  const auto is_muon = [&] { return optimizer.kind == OptimizerKind::muon; };
  const auto root_of_width = [&] { return std::sqrt(static_cast<double>(model.layer.hidden)); };
  add(s, "optimizer.matrix_lr", real_or("null", optimizer.matrix_lr, kNotNegative),
      "The peak rate of the layers' matrices. Like the next two it follows the schedule of `lr`.")
      .otherwise("`lr`; with `muon` 0.02, or with `model.from` 0.2 x `lr` x the root of `hidden`", [&, is_muon, root_of_width] {
        // Muon moves an element by about its rate over the root of the inputs, and AdamW by a fifth of its rate.
        if (is_muon()) optimizer.matrix_lr = config.model_from ? three_digits(0.2 * optimizer.schedule.lr * root_of_width()) : 0.02;
      });
  add(s, "optimizer.embedding_lr", real_or("null", optimizer.embedding_lr, kNotNegative),
      "That of the tables: tokens, positions and a tied head.")
      .otherwise("`lr`; pre-training with `muon`, 0.2 x `model.embedding_std`, or if tied a head's rate", [&, root_of_width] {
        const double as_head = model.shrinks_tied_output ? kHeadRate : kHeadRate / root_of_width();
        if (pretrains_with_muon(config)) optimizer.embedding_lr = three_digits(model.tied ? as_head : 0.2 * model.token_std());
      });
  add(s, "optimizer.head_lr", real_or("null", optimizer.head_lr, kNotNegative), "That of a head with a weight of its own.")
      .otherwise("`lr`; pre-training with `muon`, 0.11 over the root of `hidden`", [&, root_of_width] {
        if (pretrains_with_muon(config) && !model.tied) optimizer.head_lr = three_digits(kHeadRate / root_of_width());
      });
  add(s, "optimizer.embedding_weight_decay", real_or("null", optimizer.embedding_weight_decay, kNotNegative),
      "The decay of the tables.")
      .otherwise("0 if they have a rate of their own, else `weight_decay`", [&] { if (optimizer.embedding_lr) optimizer.embedding_weight_decay = 0; });
  add(s, "optimizer.head_weight_decay", real_or("null", optimizer.head_weight_decay, kNotNegative), "The same for the head.")
      .otherwise("0 if it has a rate of its own, else `weight_decay`", [&] { if (optimizer.head_lr) optimizer.head_weight_decay = 0; });
  add(s, "optimizer.momentum", real(optimizer.momentum, kBelowOne), "The decay rate of Muon's momentum.")
      .only_with("`kind: muon`", is_muon);
  add(s, "optimizer.first_momentum", real(optimizer.first_momentum, kBelowOne), "Its value in the first step.")
      .otherwise("0.85, or `momentum` if that is less", [&] { optimizer.first_momentum = std::fmin(0.85, optimizer.momentum); })
      .only_with("`kind: muon`", is_muon);
  add(s, "optimizer.momentum_warmup", whole(optimizer.momentum_warmup, 0, 1 << 30), "Steps over which it rises linearly to `momentum`.")
      .only_with("`kind: muon`", is_muon);
  add(s, "optimizer.average_steps", steps_or_share(optimizer.average_steps, optimizer.average_share),
      "The run ends with the mean of the weights after each of so many final steps; 0 is off.");
}
// clang-format on

}  // namespace quaver::config
