site_name: Shapewright
strict: true
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.snippets: {check_paths: true, base_path: !relative $config_dir}
  - pymdownx.superfences
  - toc: {permalink: true}
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: operators/*.md
nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - Writing networks:
      - The language: language.md
      - Shapes: shapes.md
      - Operators: operators/README.md
      - Plans: plans.md
      - Zoo: zoo.md
      - Coming from HNDL: hndl.md
  - Running them:
      - Native models: native.md
      - Quantisation: quantization.md
      - Models by name: checkpoints.md
      - GGUF files: gguf.md
      - Running ONNX: onnx.md
      - Compiling PyTorch: from-torch.md
      - PyTorch modules: torch.md
      - Weights: weights.md
      - Training: training.md
      - Training data: data.md
      - Training from Python: trainer.md
      - Fine-tuning: finetuning.md
      - Functions and gradients: jit.md
      - Generation: generation.md
      - Deployment: deployment.md
  - Examples:
      - All examples: examples/README.md
      - Fine-tuning ResNet-18: examples/finetune.md
      - LoRA on DistilGPT2: examples/lora.md
      - A character GPT: examples/char_gpt.md
      - A VAE: examples/vae.md
      - A GAN: examples/gan.md
      - Diffusion: examples/diffusion.md
      - Contrastive learning: examples/contrastive.md
      - Swin blocks: examples/swin.md
  - Tools:
      - Command line: cli.md
      - Drawing: drawing.md
      - Editors: editors.md
  - Reference:
      - Errors: errors.md
      - Limits: limits.md
      - Performance: performance.md
      - Public API: api.md
  - Inside:
      - Tensor IR tutorial: uir-tutorial.md
      - Tensor IR: uir.md
      - Tensor IR on GPUs: gpu.md
      - Adding an operator: extending.md
      - Architecture: architecture.md
      - Testing: testing.md
