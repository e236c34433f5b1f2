"""A generative model for other programs: transformers, PEFT, llama.cpp, and runtimes of graphs."""
