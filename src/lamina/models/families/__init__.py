"""One file for each family of models. `lamina.study.architectures` lists them."""
