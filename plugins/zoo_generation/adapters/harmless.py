"""The fields of any config.json that do not change what the network computes."""

import re

_BOOKKEEPING = """
    model_type architectures name_or_path dtype torch_dtype use_bfloat16 tokenizer_class zoo license
    finetuning_task problem_type num_labels id2label label2id task_specific_params
    transformers_version transformers.js_config _name_or_path _num_labels _commit_hash _from_model_config
"""
_WAYS_TO_RUN = """
    use_cache output_past return_dict output_attentions output_hidden_states torchscript tf_legacy_loss loss_type
    gradient_checkpointing chunk_size_feed_forward use_flash_attention use_flash_attention_2
    use_flash_attn _flash_attn_2_enabled xla_device cross_attention_hidden_size
"""
_START_VALUES = "initializer_range initializer_factor init_std"
# Before generation_config.json, config.json held these. `generation_config` reads them.
_GENERATION = """
    max_length min_length max_new_tokens min_new_tokens do_sample early_stopping num_beams num_beam_groups
    diversity_penalty temperature top_k top_p typical_p repetition_penalty length_penalty no_repeat_ngram_size
    encoder_no_repeat_ngram_size bad_words_ids num_return_sequences output_scores return_dict_in_generate
    remove_invalid_values exponential_decay_length_penalty suppress_tokens begin_suppress_tokens prefix
    force_bos_token_to_be_generated renormalize_logits cache_implementation
"""
_NAMES = frozenset(" ".join((_BOOKKEEPING, _WAYS_TO_RUN, _START_VALUES, _GENERATION)).split())
_PATTERNS = re.compile(r".*_token_ids?|_?attn_implementation.*|unsloth_.*")


def is_harmless(field: str) -> bool:
    return field in _NAMES or bool(_PATTERNS.fullmatch(field))
