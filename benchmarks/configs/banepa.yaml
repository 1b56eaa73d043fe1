# Run in a folder that has `data`, a link to the real data, after:
#   torchgeo-aio2 drop data/banepa/labels.geojson --rate 0.5 --seed 0 --output banepa-half.geojson
trainer:
  max_epochs: 26
  precision: bf16-mixed
  default_root_dir: runs/banepa
  log_every_n_steps: 10
  limit_val_batches: 2
  callbacks:
    - class_path: torchgeo_aio2.ExportCorrections
      init_args: {output_dir: runs/banepa/review}
model:
  class_path: torchgeo_aio2.AIO2Segmentation
  init_args: {model: unet, backbone: tu-resnet18, weights: true, task: binary}
data:
  class_path: torchgeo_aio2.SceneDataModule
  init_args:
    images: data/banepa/train
    labels: banepa-half.geojson
    patch_size: 128
    batch_size: 6
    length: 240
    augment: flips+turns
