# Your own imagery, and a building layer from which many buildings are missing.
trainer:
  max_epochs: 60
  default_root_dir: runs/buildings
  log_every_n_steps: 10
  callbacks:
    - class_path: torchgeo_aio2.ExportCorrections
      init_args: {output_dir: runs/buildings/review}
model:
  class_path: torchgeo_aio2.AIO2Segmentation
  init_args: {model: unet, backbone: resnet18, task: binary}
data:
  class_path: torchgeo_aio2.SceneDataModule
  init_args:
    images: imagery/             # a file, folder, glob or list
    labels: osm_buildings.gpkg   # a vector file, or a folder of masks
    patch_size: 256
    batch_size: 16
    num_workers: 4               # processes that read patches; 0 without a GPU
    # reviews: [runs/buildings/review/corrections.gpkg]   # verdicts of earlier rounds
