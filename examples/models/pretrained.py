"""Pretrained models for `dlverify trace`. Each is downloaded from Hugging Face on first use.

dlverify trace examples/models/pretrained.py:t5 --dtype float16
"""

import transformers

TEXT = (
    "The lighthouse stood on a rock two miles from the shore. Its keeper rowed to the village once"
    " a week for bread and lamp oil, and in winter, when the sea ran high, he often could not go at"
    " all. He kept a book of the ships that passed, and of the weather, and of the birds."
)


def _loaded(kind, name):
    tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt")
    return kind.from_pretrained(name, dtype="float32"), dict(tokens)


def gpt2():
    return _loaded(transformers.AutoModelForCausalLM, "openai-community/gpt2")


def smollm2():
    return _loaded(transformers.AutoModelForCausalLM, "HuggingFaceTB/SmolLM2-135M-Instruct")


def bert():
    return _loaded(transformers.AutoModelForMaskedLM, "google-bert/bert-base-uncased")


def t5():
    model, tokens = _loaded(transformers.AutoModelForSeq2SeqLM, "google-t5/t5-small")
    return model, tokens | {"labels": tokens["input_ids"]}
