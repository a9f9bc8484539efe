"""Image file discovery, decoding and caching, and label table parsing."""
