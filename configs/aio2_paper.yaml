# The recipe of Liu et al. (IEEE TGRS 2024): U-Net, Adam at a constant rate, flips, ACT and O2C.
trainer:
  max_epochs: 200
  default_root_dir: runs/aio2_paper
  log_every_n_steps: 10
  callbacks:
    - class_path: torchgeo_aio2.ExportCorrections
      init_args: {output_dir: runs/aio2_paper/review}
model:
  class_path: torchgeo_aio2.AIO2Segmentation
  init_args:
    model: unet
    backbone: resnet18
    weights: false
    task: binary
    loss: ce+dice
    alpha: 0.999
    trigger: act
    act_window_sizes: [10, 20, 30, 40]
    checkpoint_every_n_epochs: 5
    o2c_filter_size: 5
    o2c_boundary: soft
    o2c_near_weight: 1           # this line and the rest turn off our changes
    o2c_ignore_touching: false
    o2c_confident: false
    instances: false
    align: false
optimizer:
  class_path: torch.optim.Adam
  init_args: {lr: 0.001}
data:
  class_path: torchgeo_aio2.SceneDataModule
  init_args:
    images: imagery/
    labels: osm_buildings.gpkg
    patch_size: 256
    batch_size: 16
    num_workers: 4
    augment: flips
