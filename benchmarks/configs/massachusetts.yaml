# Run in a folder that has `data`, a link to the real data, after:
#   torchgeo-aio2 drop data/massachusetts/train/masks --rate 0.5 --seed 0 --output massachusetts-half
trainer:
  max_epochs: 45
  precision: bf16-mixed
  default_root_dir: runs/massachusetts
  log_every_n_steps: 10
  limit_val_batches: 4
  callbacks:
    - class_path: torchgeo_aio2.ExportCorrections
      init_args: {output_dir: runs/massachusetts/review}
model:
  class_path: torchgeo_aio2.AIO2Segmentation
  init_args: {model: unet, backbone: tu-resnet18, weights: true, task: binary}
data:
  class_path: torchgeo_aio2.SceneDataModule
  init_args:
    images: data/massachusetts/train/images
    labels: massachusetts-half
    test_images: data/massachusetts/test/images
    test_labels: data/massachusetts/test/masks
    patch_size: 64
    batch_size: 16
    length: 640
    augment: flips+turns
