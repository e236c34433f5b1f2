"""Networks that write text: decoders and encoder-decoders."""
