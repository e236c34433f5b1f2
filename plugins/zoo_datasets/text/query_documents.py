"""The pairs of `SentencePairs`, for a model that reads both texts together."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from zoo_core import UserError
from zoo_datasets.tables.columns import Columns
from zoo_datasets.tables.rows import Row
from zoo_datasets.text.examples import PAIR_SEPARATOR, TextExample, checked_text, given_texts, text_in
from zoo_datasets.text.inputs import input_columns
from zoo_datasets.text.sentence_pairs import USUAL_PAIRS, SentencePairs


class QueryDocuments(SentencePairs):
    """Queries with documents that match, perhaps with others that do not, or with a score. To predict: pairs."""

    @property
    def input_kind(self) -> Literal["pair"]:
        return "pair"

    @property
    def input_columns(self) -> Sequence[str]:
        return self.text or "query", self.second or "document"

    @property
    def input_roles(self) -> Sequence[str]:
        return ()

    def _unlabelled_examples(self, columns: Columns, rows: Iterable[Row]) -> Iterator[TextExample]:
        usual = next((pair for pair in USUAL_PAIRS if all(name in columns for name in pair)), self.input_columns)
        wanted = self.input_columns if self.text else usual
        names = input_columns(columns, dict(zip(("text", "second"), wanted, strict=True)), (), USUAL_PAIRS)
        for row in rows:
            query, document = (text_in(row, name, needed=False) for name in names)
            yield TextExample(row.where, query, document, row=row)

    def parse_inputs(self, inputs: Sequence[Any]) -> Iterator[TextExample]:
        """Each is a query and a document: as a pair, as a dict by column, or joined by [SEP]."""
        for number, given in enumerate(inputs, 1):
            where = f"input {number}"
            if isinstance(given, Mapping):
                row = Row.of(where, given)
                yield from self._unlabelled_examples(Columns([row], where), [row])
            elif given is None or isinstance(given, str):
                query, separator, document = checked_text(given or "", where).partition(PAIR_SEPARATOR)
                if query.strip() and not separator:
                    raise UserError(
                        f"{where}: this model reads a query and a document. Join them with '{PAIR_SEPARATOR}'."
                    )
                yield TextExample(where, query, document)
            else:
                query, document = given_texts(given, where, 2)
                yield TextExample(where, query, document)
