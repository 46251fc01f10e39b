# The default study: does one classifier, trained on every layer, make the early layers usable?
# It needs no download. Every key is described in docs/study.md.
name: digits

datasets:
  digits: {builtin: digits}

models:
  vit-4x32:
    timm: vit_tiny_patch16_224
    pretrained: false
    args: {patch_size: 4, embed_dim: 32, depth: 4, num_heads: 4, mlp_ratio: 2}
  vit-6x48:
    timm: vit_tiny_patch16_224
    pretrained: false
    args: {patch_size: 4, embed_dim: 48, depth: 6, num_heads: 4, mlp_ratio: 2}

run:
  dataset: digits
  train: {epochs: 25, batch_size: 64, lr: 2e-3, weight_decay: 0.05}

grid:
  model: [vit-4x32, vit-6x48]
  train.objective: [standard, aligned]
  train.weighting: [linear, uniform]   # no effect on standard, so there are three methods, not four
  seed: [0, 1]

analyses:
  similarity: {measures: [cosine, cka]}
  stitching:
    - name: seeds
      vary: seed
      top: {seed: 0}
      fit: [least-squares]
      controls: [self, random]
