"""How another program gets the prompts that the run makes, with its `recipe.prefix` and `recipe.system`."""

import json
import re
from typing import Any

from zoo_core import UserError, export_steps, warn
from zoo_datasets import Conversation, Turn
from zoo_generation.prompts import Prompts
from zoo_generation.tokenizer.template import TODAY

# These go before the model's own template. They use only what the Jinja of llama.cpp has too.
_SYSTEM = """\
{%- if messages[0]['role'] != 'system' %}
{%- set messages = [{'role': 'system', 'content': TEXT}] + messages %}
{%- endif %}
"""
_PREFIX = """\
{%- set last_input = namespace(index=-1) %}
{%- for message in messages %}
{%- if message['role'] == 'user' %}{% set last_input.index = loop.index0 %}{% endif %}
{%- endfor %}
{%- if last_input.index >= 0 %}
{%- set prefixed_input = {'role': 'user', 'content': TEXT + messages[last_input.index]['content']} %}
{%- set messages = messages[:last_input.index] + [prefixed_input] + messages[last_input.index + 1:] %}
{%- endif %}
"""
_LEARNED = "{#- The model has learned this layout. #}"
_DATE = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})")
_QUESTION = Conversation("A trial prompt", (Turn("user", "Why?"),))
_ANY_LENGTH = 2**20


class Prompting:
    """What a task does to an input. With `raw`, a decoder continues a text as it stands."""

    def __init__(self, prompts: Prompts, *, raw: bool) -> None:
        self.tokenizer, self.has_encoder = prompts.tokenizer, prompts.has_encoder
        self._prompts, self._raw = prompts, raw

    @classmethod
    def of(cls, task: Any) -> "Prompting":
        """Returns that of a `TextGeneration`, and refuses one that other programs cannot follow."""
        prompts = task.prompts
        for option, text in (("recipe.system", prompts.system), ("recipe.prefix", prompts.prefix)):
            if token := next((token for token in task.tokenizer.vocabulary.special if token in text), None):
                raise UserError(
                    f"{option} spells the special token {token}, which zoo reads as text and other programs as that "
                    f"token. Export with another text, by --set {option}=TEXT."
                )
        return cls(prompts, raw=task.text_generator.raw)

    @property
    def template(self) -> str | None:
        """A decoder's chat template, which also adds the run's system turn and its prefix, and has zoo's fixed date."""
        if self._raw or self.has_encoder or self.tokenizer.template is None:
            return None
        texts = ((_SYSTEM, self._prompts.system), (_PREFIX, self._prompts.prefix))
        before = "".join(lines.replace("TEXT", json.dumps(text, ensure_ascii=False)) for lines, text in texts if text)
        source = _DATE.sub(lambda call: json.dumps(TODAY.strftime(call[2])), self.tokenizer.template.source)
        # Imported again, zoo's own layout would otherwise mark a model that has never seen a conversation.
        return before + source + ("" if self.tokenizer.has_own_template else _LEARNED)

    @property
    def plain_template(self) -> str | None:
        """The same without `{% generation %}`, which only transformers is sure to know."""
        if (template := self.template) is None:
            return None
        return _GENERATION_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if true"), template)

    @property
    def source_prefix(self) -> str:
        """All that an encoder reads before a single text."""
        if not self.has_encoder:
            return ""
        return self._prompts.prefix + (f"system: {self._prompts.system}\nuser: " if self._prompts.system else "")

    def warn_of_prefix(self, program: str) -> None:
        """Tells the user what `program` will not add by itself."""
        if prefix := self.source_prefix:
            warn(f"{program} adds no prefix. Put {json.dumps(prefix, ensure_ascii=False)} before each input yourself.")

    def first_id(self) -> int:
        """Returns the token that the prompt for a short question begins with."""
        texts = {"prefix": self._prompts.prefix, "system": self._prompts.system}
        unbounded = Prompts(self.tokenizer, has_encoder=self.has_encoder, max_length=_ANY_LENGTH, **texts)
        return int(unbounded.prompt(_QUESTION, room=0, raw=self._raw).ids[0])

    def steps(self) -> list[dict[str, Any]]:
        """Returns the steps from an input to the ids of its prompt, for an export's description."""
        vocabulary = self.tokenizer.vocabulary
        if (template := self.plain_template) is None:
            first = export_steps.step("prefix", "Put `text` before the input.", text=self.source_prefix)
            before, after = list(vocabulary.before), [self.tokenizer.end] if self.has_encoder else []
        else:
            rule = (
                "Render the Jinja `template`, with trim_blocks, lstrip_blocks and loop controls. Give it the "
                "`variables`, the `messages`, each with its `role` and `content`, and a true `add_generation_prompt`. "
                "Its filter `tojson` must escape nothing for HTML."
            )
            first = export_steps.step("chat_template", rule, template=template, variables=self.tokenizer.names)
            before, after = [], []
        rule = (
            "Encode the text with the tokenizer in `files`, adding no special tokens. Put the ids `before` and `after` "
            "around it. zoo shortens a prompt that has more than `max_length` tokens, with a decoder's answer."
        )
        values = {"before": before, "after": after, "max_length": self._prompts.max_length}
        return [first, export_steps.step("tokenize", rule, files=list(vocabulary.FILES), **values)]
