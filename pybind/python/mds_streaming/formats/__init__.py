"""What shards hold: column encodings, compression, hashes and sizes."""
