"""GGUF files of the Llama family. `weights.gguf` reads their headers."""
