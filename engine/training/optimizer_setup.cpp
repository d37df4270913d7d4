#include "engine/training/optimizer_setup.h"

#include <optional>
#include <utility>

#include "optim/adamw.h"
#include "optim/muon.h"

namespace quaver {
namespace {

MuonSettings muon_settings(const Config& config) {
  const OptimizerConfig& optimizer = config.optimizer;
  return {.momentum = {.beta = static_cast<float>(optimizer.momentum),
                       .first_beta = static_cast<float>(optimizer.first_momentum),
                       .rising_updates = optimizer.momentum_warmup},
          .narrow_momentum = optimizer.level >= OptimizerLevel::o2,
          .narrow_iteration = config.precision.dtype != DType::f32,
          .seed = config.run.seed};
}

}  // namespace

StepSettings step_settings(const Config& config) {
  const OptimizerConfig& optimizer = config.optimizer;
  const bool fp16 = config.precision.dtype == DType::f16;
  return {.rules = {.schedule = optimizer.schedule,
                    .beta1 = optimizer.betas[0],
                    .beta2 = optimizer.betas[1],
                    .clip = static_cast<float>(optimizer.clip),
                    .spike_factor = static_cast<float>(optimizer.spike_factor),
                    .dynamic_loss_scale = fp16},
          .first_loss_scale = fp16 ? static_cast<float>(config.precision.loss_scale) : 1};
}

std::vector<UpdateGroup> update_groups(const Config& config) {
  const OptimizerConfig& optimizer = config.optimizer;
  const auto adamw = std::make_shared<AdamWRule>(AdamRules{.beta1 = static_cast<float>(optimizer.betas[0]),
                                                           .beta2 = static_cast<float>(optimizer.betas[1]),
                                                           .eps = static_cast<float>(optimizer.eps)},
                                                 optimizer.level >= OptimizerLevel::o2, config.run.seed);
  std::shared_ptr<UpdateRule> matrices = adamw;
  if (optimizer.kind == OptimizerKind::muon) matrices = std::make_shared<MuonRule>(muon_settings(config));
  const auto group = [&](std::shared_ptr<UpdateRule> rule, Role role, std::optional<double> peak,
                         std::optional<double> weight_decay) {
    const double lr = optimizer.schedule.lr;
    return UpdateGroup{std::move(rule),
                       {role},
                       peak && lr > 0 ? static_cast<float>(*peak / lr) : 1,
                       static_cast<float>(weight_decay.value_or(optimizer.weight_decay))};
  };
  return {group(matrices, Role::matrix, optimizer.matrix_lr, {}),
          group(adamw, Role::table, optimizer.embedding_lr, optimizer.embedding_weight_decay),
          group(adamw, Role::head, optimizer.head_lr, optimizer.head_weight_decay),
          group(adamw, Role::adapter, {}, {}), group(adamw, Role::vector, {}, 0)};
}

}  // namespace quaver
