# A generated town with half of its buildings missing from the labels. Needs no download.
trainer:
  max_epochs: 16
  default_root_dir: runs/quickstart
  log_every_n_steps: 10
  callbacks:
    - class_path: torchgeo_aio2.ExportCorrections
      init_args: {output_dir: runs/quickstart/review}
model:
  class_path: torchgeo_aio2.AIO2Segmentation
  init_args: {model: compact, weights: false, task: binary, lr: 0.004, instances: auto}
data:
  class_path: torchgeo_aio2.DemoDataModule
  init_args: {root: runs/quickstart/town, patch_size: 64, batch_size: 8, length: 240}
