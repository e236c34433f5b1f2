"""Search: the documents among some rows, the retrievers that rank them, and the recipe of a reranker."""
