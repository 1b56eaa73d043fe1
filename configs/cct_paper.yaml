# The loss and decoders of Ouali et al. (CVPR 2020).
trainer:
  max_epochs: 60
  default_root_dir: runs/cct_paper
  log_every_n_steps: 10
model:
  class_path: torchgeo_aio2.CCTSegmentation
  init_args:
    model: unet
    backbone: resnet18
    weights: false
    task: binary
    loss: ce
    abce: true
    decoders: {f_noise: 6, f_drop: 6, object_mask: 2, context_mask: 2, g_cutout: 6, i_vat: 2, dropout: 6}
    consistency_weight: 30
    ramp_up: 0.1
data:
  class_path: torchgeo_aio2.SceneDataModule
  init_args:
    images: imagery/
    labels: osm_buildings.gpkg
    unlabelled_images: unlabelled/
    patch_size: 256
    batch_size: 8
    num_workers: 4
    augment: flips+turns
