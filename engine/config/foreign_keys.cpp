#include "engine/config/foreign_keys.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>

namespace quaver::config {
namespace {

constexpr ForeignKeys kForeignKeys[] = {
    {"num_train_epochs num_epochs n_epochs max_epochs", "train.epochs"},
    {"max_steps train_iters max_iters num_steps train_steps", "train.steps"},
    {"train_samples", "train.steps, which counts batches, or train.epochs"},
    {"train_tokens max_tokens num_tokens", "train.tokens for the whole run, and data.sequence for a sample"},
    {"per_device_train_batch_size per_gpu_train_batch_size micro_batch_size",
     "train.micro_batch; train.batch gives the samples of a whole step"},
    {"per_device_eval_batch_size eval_batch_size", "train.micro_batch, which evaluation uses too"},
    {"auto_find_batch_size", "train.micro_batch: auto, which is the default"},
    {"global_batch_size batch_size train_batch_size", "train.batch, the samples of a step over all ranks"},
    {"gradient_accumulation_steps grad_accum_steps gradient_accumulation",
     "train.batch, the samples of a whole step: it takes as many passes of train.micro_batch as that needs"},
    {"rampup_batch_size", "train.batch_ramp"},
    {"eval_steps eval_interval eval_strategy evaluation_strategy evals_per_epoch do_eval",
     "train.eval_every, in steps"},
    {"eval_iters max_eval_samples", "train.eval_samples, in samples"},
    {"save_steps save_interval save_strategy saves_per_epoch", "train.checkpoint_every, in steps"},
    {"save_total_limit", "train.keep"},
    {"load_best_model_at_end metric_for_best_model greater_is_better", "train.keep_best"},
    {"gradient_checkpointing activation_checkpointing recompute_granularity recompute_activations "
     "recompute_method",
     "train.recompute: none, selective or full"},
    {"recompute_num_layers", "train.recompute_layers"},
    {"exit_interval", "train.stop_at"},
    {"exit_duration_in_mins", "run.time_limit_s, in seconds"},
    {"output_dir save", "run.dir"},
    {"resume_from_checkpoint auto_resume_from_checkpoints load",
     "run.dir, from which the same command resumes; model.from starts a new run from a checkpoint"},
    {"logging_steps logging_strategy log_interval logging_dir tensorboard_dir report_to",
     "run.dir, which gets the metrics of every step and TensorBoard's files"},
    {"data_seed", "run.seed"},
    {"use_cpu no_cuda", "run.device"},
    {"full_determinism deterministic_mode", "run.deterministic"},
    {"ddp_timeout distributed_timeout_minutes", "run.timeout_s, in seconds"},
    {"model_name_or_path pretrained_model_name_or_path base_model model_name model_id pretrained_checkpoint "
     "lora_model_dir",
     "model.from"},
    {"model_type", "model.family; model.from finds it by itself"},
    {"num_layers num_hidden_layers n_layer encoder_num_layers", "model.layers"},
    {"hidden_size n_embd d_model", "model.hidden"},
    {"num_attention_heads num_heads n_head", "model.heads"},
    {"num_key_value_heads num_query_groups", "model.kv_heads"},
    {"intermediate_size ffn_hidden_size d_ff", "model.ffn"},
    {"vocab_size padded_vocab_size", "model.vocab"},
    {"max_position_embeddings n_positions",
     "model.max_positions; data.sequence gives the tokens of a sample"},
    {"tie_word_embeddings", "model.tied"},
    {"untie_embeddings_and_output_weights", "model.tied: false"},
    {"hidden_act", "model.activation"},
    {"swiglu", "model.gated, with model.activation: silu"},
    {"normalization", "model.norm"},
    {"rms_norm_eps layer_norm_eps layer_norm_epsilon norm_epsilon layernorm_epsilon", "model.norm_eps"},
    {"position_embedding_type", "model.positions"},
    {"rotary_base", "model.rope_theta"},
    {"disable_bias_linear", "model.bias: false"},
    {"initializer_range init_method_std", "model.init_std"},
    {"hidden_dropout_prob resid_pdrop", "model.dropout"},
    {"attention_probs_dropout_prob attn_pdrop", "model.attention_dropout"},
    {"unfrozen_parameters", "model.freeze, which names the parameters that are not trained"},
    {"max_length max_seq_length max_seq_len sequence_len seq_length seq_len block_size model_max_length "
     "max_source_length encoder_seq_length cutoff_len",
     "data.sequence"},
    {"max_target_length decoder_seq_length", "data.target_sequence"},
    {"datasets dataset dataset_name train_dataset train_file data_files data_path train_data_path "
     "pretraining_dataset",
     "data.train"},
    {"test_datasets eval_dataset validation_file valid_data_path", "data.validation"},
    {"val_set_size validation_split_percentage split", "data.validation_fraction, a share from 0 to below 1"},
    {"packing sample_packing", "data.pack, and data.isolate to keep the documents apart"},
    {"reset_attention_mask reset_position_ids", "data.isolate"},
    {"tokenizer_name tokenizer_name_or_path tokenizer_config tokenizer_model tokenizer_type vocab_file "
     "merge_file",
     "data.tokenizer"},
    {"dataset_text_field text_column text_column_name json_keys", "data.fields.text"},
    {"field_messages", "data.fields.messages"},
    {"field_instruction field_output", "data.fields.prompt and data.fields.completion"},
    {"dataset_config dataset_config_name", "data.subset"},
    {"padding_free pad_to_sequence_len group_by_length",
     "train.keep_padding: examples are laid end to end unless it is true"},
    {"task_type problem_type rl", "model.task"},
    {"num_labels id2label label2id", "model.labels"},
    {"beta dpo_beta rl_beta", "model.preference_beta for DPO, and optimizer.betas for AdamW"},
    {"additional_special_tokens added_tokens", "model.add_tokens"},
    {"qk_layernorm", "model.qk_norm"},
    {"sliding_window window_size", "model.window"},
    {"rotary_percent partial_rotary_factor", "model.rotary_share"},
    {"chat_template chat_template_path chat_template_jinja", "data.chat_format"},
    {"train_on_inputs assistant_only_loss completion_only_loss",
     "data.train, in whose prompts and chats only the answers are trained; plain text is trained whole"},
    {"mlm_probability mask_prob", "data.mask_rate"},
    {"dataset_prepared_path data_cache_path cache_dir", "data.cache"},
    {"warmup_steps lr_warmup_iters warmup_iters", "optimizer.warmup"},
    {"warmup_ratio lr_warmup_fraction",
     "optimizer.warmup, where a value between 0 and 1 is a share of the run"},
    {"lr_scheduler_type lr_scheduler lr_decay_style scheduler", "optimizer.schedule"},
    {"lr_decay_iters", "train.steps, where the decay ends"},
    {"lr_wsd_decay_iters num_decay_steps", "optimizer.decay_steps"},
    {"cosine_min_lr_ratio min_lr_rate min_lr_ratio", "optimizer.min_lr, which is a rate and no ratio"},
    {"adam_beta1 adam_beta2 beta1 beta2", "optimizer.betas, a list of both"},
    {"adam_epsilon adam_eps", "optimizer.eps"},
    {"max_grad_norm clip_grad grad_clip gradient_clipping", "optimizer.clip"},
    {"optim", "optimizer.kind; optimizer.level makes its state smaller"},
    {"bf16 fp16 torch_dtype mixed_precision",
     "precision.dtype; fp8.enabled: false keeps the GEMMs in it too"},
    {"initial_loss_scale", "precision.loss_scale"},
    {"load_in_8bit load_in_4bit",
     "precision.parameters, where bf16 halves the weights, and lora.fp8_base; it reads no quantized model"},
    {"fp8_format", "fp8.format"},
    {"fp8_recipe", "fp8.recipe"},
    {"fp8_margin", "fp8.margin"},
    {"fp8_interval", "fp8.interval"},
    {"fp8_amax_history_len", "fp8.amax_history_len"},
    {"fp8_amax_compute_algo", "fp8.amax_compute_algo"},
    {"tensor_model_parallel_size tensor_parallel_size tp_size", "parallel.tensor"},
    {"deepspeed fsdp fsdp_config zero_stage use_distributed_optimizer", "parallel.zero"},
    {"overlap_grad_reduce", "parallel.overlap"},
    {"r lora_r lora_rank", "lora.rank"},
    {"use_peft adapter", "lora.rank, which turns LoRA on"},
    {"lora_alpha", "lora.alpha"},
    {"lora_dropout", "lora.dropout"},
    {"target_modules lora_target_modules lora_target_linear",
     "lora.targets: any of q, k, v, o, gate, up and down, and all by default"},
    {"modules_to_save lora_modules_to_save trainable_token_indices",
     "lora.embeddings, which trains the embedding and the head"},
    {"use_rslora peft_use_rslora", "lora.alpha: multiply it by the root of lora.rank for the same scale"},
};

// Here the counterpart says why there is none.
constexpr ForeignKeys kAbsentKeys[] = {
    {"flash_attention use_flash_attn attn_implementation sdp_attention xformers_attention torch_compile "
     "use_liger_kernel tf32",
     "Quaver chooses its kernels itself, and `quaver plan` names any slow one"},
    {"dataloader_num_workers dataloader_pin_memory dataset_num_proc dataset_processes num_workers "
     "preprocessing_num_workers",
     "data is tokenized on all cores, and read ahead of each step"},
    {"remove_unused_columns", "fields that are not used are ignored, and the log names them"},
    {"eval_on_start", "a run that starts from a trained model is always evaluated before step 1"},
    {"do_train overwrite_output_dir", "`quaver train` trains, and resumes a folder that has checkpoints"},
    {"trust_remote_code", "Quaver runs no code of a model's"},
    {"push_to_hub hub_model_id hub_token wandb_project wandb_name wandb_entity",
     "Quaver uploads nothing; `quaver export` writes a folder, and a run has TensorBoard's files"},
    {"pipeline_model_parallel_size context_parallel_size sequence_parallel expert_model_parallel_size",
     "the ways to split a run are parallel.zero and parallel.tensor"},
    {"lora.bias lora_bias use_dora peft_use_dora init_lora_weights",
     "LoRA trains plain pairs, which start at zero, and no biases"},
};

std::optional<std::string_view> look_up(std::span<const ForeignKeys> table, std::string_view name) {
  std::string word(name.substr(std::min(name.find_first_not_of('-'), name.size())));
  std::ranges::replace(word, '-', '_');
  for (const auto& [names, counterpart] : table) {
    if (fmt::format(" {} ", names).find(' ' + word + ' ') != std::string::npos) return counterpart;
  }
  return std::nullopt;
}

}  // namespace

std::span<const ForeignKeys> foreign_keys() { return kForeignKeys; }

std::optional<std::string_view> counterpart_of(std::string_view name) { return look_up(kForeignKeys, name); }

std::optional<std::string_view> why_absent(std::string_view key) {
  const std::optional<std::string_view> reason = look_up(kAbsentKeys, key);
  return reason ? reason : look_up(kAbsentKeys, key.substr(key.rfind('.') + 1));
}

}  // namespace quaver::config
