#include "engine/training/optimizer_setup.h"

#include "optim/adamw.h"

namespace quaver {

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
  return {{.rule = adamw,
           .roles = {Role::matrix, Role::table, Role::head, Role::adapter},
           .weight_decay = static_cast<float>(optimizer.weight_decay)},
          {.rule = adamw, .roles = {Role::vector}}};
}

}  // namespace quaver
