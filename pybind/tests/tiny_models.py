"""transformers' causal language models, each built tiny from its own default configuration."""

import inspect
from contextlib import suppress

import torch
from transformers import AutoModelForCausalLM
from transformers.models.auto.configuration_auto import CONFIG_MAPPING
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

ARCHITECTURES = list(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
VOCABULARY = 128

#: Each size, with the names under which configurations have it.
SIZES = [
    (VOCABULARY, "vocab_size vocab_size_per_layer_input"),
    (64, "hidden_size d_model n_embd emb_dim embedding_size word_embed_proj_dim lru_width"),
    (64, "attention_hidden_size embedding_dim"),
    (32, "intermediate_size ffn_dim ffn_hidden_size n_inner dff d_inner decoder_ffn_dim"),
    (32, "encoder_ffn_dim moe_intermediate_size shared_expert_intermediate_size"),
    (32, "shared_intermediate_size intermediate_size_mlp expert_ffn_hidden_size"),
    (32, "dense_intermediate_size moe_shared_expert_intermediate_size"),
    (4, "num_attention_heads n_head n_heads num_heads decoder_attention_heads"),
    (4, "encoder_attention_heads num_key_value_heads num_kv_heads"),
    (4, "linear_num_key_heads linear_num_value_heads linear_num_heads index_n_heads"),
    (4, "num_experts num_local_experts n_routed_experts moe_num_experts"),
    (2, "num_experts_per_tok moe_k moe_topk top_k_experts"),
    (1, "n_group topk_group n_groups mamba_n_groups"),
    (16, "head_dim global_head_dim v_head_dim kv_lora_rank q_lora_rank o_lora_rank"),
    (16, "linear_key_head_dim linear_value_head_dim linear_head_dim index_head_dim"),
    (16, "mamba_d_head mamba_head_dim mamba_chunk_size chunk_size hidden_size_per_layer_input"),
    (8, "qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_n_heads mamba_num_heads"),
    (8, "mamba_d_state state_size ssm_state_size"),
    (128, "mamba_d_ssm"),
    (1, "pad_token_id bos_token_id eos_token_id decoder_start_token_id"),
]
SIZES = {name: size for size, names in SIZES for name in names.split()}
LAYERS = ["num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers"]
HYBRID = {"layer_types": ["conv", "full_attention"] * 2}
#: What some architectures need besides.
OWN = {
    "dots1": {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_shared_experts": 1},
    "lfm2": HYBRID,
    "lfm2_moe": HYBRID,
    "mamba2": {"num_heads": 8},
    "xmod": {"default_language": "en_XX"},
}


def tiny_config(kind, layers, spread, left_alone):
    default = kind()
    wanted = SIZES | dict.fromkeys([*LAYERS, "encoder_layers"], layers)
    wanted |= {"initializer_range": spread, "init_std": spread, "is_decoder": True}
    names = inspect.signature(kind).parameters.keys() - left_alone
    options = {name: size for name, size in wanted.items() if name in names}
    for name in kind.sub_configs:
        with suppress(Exception):
            options[name] = tiny_config(type(getattr(default, name)), layers, spread, left_alone)
    return kind(**options | OWN.get(kind.model_type, {}))


def tiny_model(architecture, spread=0.2, **settings):
    """`None` if these sizes don't make a small model that runs. `spread` is that of its weights."""
    # Four layers have each kind that most hybrids alternate between.
    for layers, left_alone in [(4, []), (4, ["head_dim"]), (8, []), (None, LAYERS)]:
        with suppress(Exception):
            config = tiny_config(CONFIG_MAPPING[architecture], layers or 4, spread, left_alone)
            config.update(settings)
            with torch.device("meta"):
                if AutoModelForCausalLM.from_config(config).num_parameters() > 2e7:
                    continue
            torch.manual_seed(0)
            model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
            with torch.no_grad():
                if model(torch.arange(2, 9)[None], use_cache=False).logits.isfinite().all():
                    return model
    return None
