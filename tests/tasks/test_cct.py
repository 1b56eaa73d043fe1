from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
import torch
import yaml
from affine import Affine

from tests.making import (
    HOUSES,
    MAPPED,
    PLACE,
    SIZE,
    aio2,
    burnt,
    config,
    last_checkpoint,
    picture,
    raster,
    saved,
    torchgeo,
    town,
    vector,
)
from tests.tasks.test_aio2 import MODELS, assert_same_weights, logged
from tests.tasks.test_stock import landcover_ai
from torchgeo_aio2 import AIO2Segmentation, CCTSegmentation, MultiDomainCCTSegmentation, Predictor
from torchgeo_aio2.methods.cct.features import encoder_parameters, on_both, with_features
from torchgeo_aio2.methods.losses import probabilities
from torchgeo_aio2.models.checkpoints import task_arguments
from torchgeo_aio2.models.compact import CompactUNet

CCT = 'torchgeo_aio2.CCTSegmentation'
AWAY = PLACE @ Affine.translation(900, 0)


def with_unlabelled(**options):
    return town() | {'unlabelled_images': raster('more/a.tif', picture(), AWAY, **options)}


@pytest.mark.parametrize(('model', 'backbone', 'task'), MODELS)
def test_every_model_trains_its_encoder_alone_on_consistency(model, backbone, task):
    side = 160 if model == 'dpt' else 64
    data = with_unlabelled() | {'length': 2, 'batch_size': 2, 'patch_size': side, 'val_fraction': 0}
    torchgeo(
        'fit',
        *config(
            data,
            {'model': model, 'backbone': backbone, 'task': task, 'abce': True},
            {'max_epochs': 1},
            task=CCT,
        ),
    )
    assert logged('train_consistency')[0] > 0

    loaded = CCTSegmentation.load_from_checkpoint(last_checkpoint(), 'cpu', weights_only=True)
    auxiliary, x = loaded.consistency.auxiliary, torch.randn(2, 3, side, side)
    z, logits = with_features(loaded.model, auxiliary.hook, x)
    assert z.shape[1:] == (auxiliary.hook.channels, *[side // auxiliary.hook.scale] * 2)
    auxiliary(z, probabilities(logits), x[:, 0] < 9)[0].backward()
    moved = {
        name for name, p in loaded.model.named_parameters() if p.grad is not None and p.grad.any()
    }
    encoder = encoder_parameters(loaded.model, auxiliary.hook)
    assert len(encoder) / 2 < len(moved) and moved <= set(encoder)
    assert len(encoder) < len(list(loaded.model.parameters()))
    for part in loaded.consistency.modules():
        part.register_forward_pre_hook(lambda *_: pytest.fail('Inference ran an auxiliary part.'))
    assert loaded.eval()(x).shape[-1] == side


def test_resumes_exactly_and_exports():
    arguments = config(
        with_unlabelled(), {'ramp_up': 0}, {'max_epochs': 3, 'precision': 'bf16-mixed'}, task=CCT
    )
    torchgeo('fit', *arguments)
    unstopped = saved()
    stop = ['--trainer.callbacks+=tests.tasks.test_aio2.Stop', '--trainer.callbacks.after=2']
    torchgeo('fit', *arguments, *stop)
    assert saved()['global_step'] < unstopped['global_step']
    torchgeo('fit', *arguments, '--ckpt_path', last_checkpoint())
    assert_same_weights(saved(), unstopped)
    aio2('export', *arguments, '--ckpt-path', last_checkpoint(), '--output-dir', 'review')
    assert len(geopandas.read_file('review/corrections.gpkg', layer='labels')) == 8


def test_the_rate_falls_to_zero_unless_patience_is_given():
    rates = []
    for model in ({}, {'patience': 9}):
        torchgeo('fit', *config(with_unlabelled(), model, task=CCT))
        rates.append(saved()['optimizer_states'][0]['param_groups'][0]['lr'])
    assert rates == [0, 0.001]


class Counted(CCTSegmentation):
    sizes: list

    def on_train_start(self):
        super().on_train_start()
        self.model.register_forward_pre_hook(lambda _, x: Counted.sizes.append(len(x[0])))


def test_batch_norm_learns_under_the_statistics_that_it_keeps():
    """In passes of their own, unlabelled patches would shift those that predictions use."""
    Counted.sizes = []
    data = with_unlabelled() | {'length': 8, 'batch_size': 4, 'val_fraction': 0}
    torchgeo('fit', *config(data, None, {'max_epochs': 1}, task=f'{__name__}.Counted'))
    assert Counted.sizes == [8, 8]


@pytest.mark.parametrize('side', [32, 48])
def test_each_stream_gets_its_own_output(side):
    network = CompactUNet(3, 1, False, False).eval()
    labelled, unlabelled = torch.randn(2, 3, 32, 32), torch.randn(3, 3, side, side)
    apart = network(labelled), *with_features(network, network.feature_hook, unlabelled)
    torch.testing.assert_close(on_both(network, network.feature_hook, labelled, unlabelled), apart)


def test_nodata_takes_no_part():
    torchgeo('fit', *config(with_unlabelled(valid=np.zeros((SIZE, SIZE), bool)), task=CCT))
    assert set(logged('train_consistency')) == {0}


def test_ground_outside_the_area_is_unlabelled_data():
    files = town() | {'area': vector('area.gpkg', [shapely.box(0, 0, 40, 96)])}
    torchgeo('fit', *config(files, task=CCT))
    assert min(logged('train_consistency')) > 0


@pytest.mark.parametrize(
    ('unlabelled', 'model', 'task', 'message'),
    [
        (False, {}, CCT, 'CCT needs unlabelled imagery'),
        (False, {'cct': True}, 'torchgeo_aio2.AIO2Segmentation', 'CCT needs unlabelled imagery'),
        (True, {}, 'torchgeo_aio2.AIO2Segmentation', 'unlabelled_images needs CCT'),
        (True, {'cct': {'weight': 1}}, 'torchgeo_aio2.AIO2Segmentation', 'consistency_weight'),
        (True, {'decoders': {'noise': 1}}, CCT, 'f_noise'),
    ],
)
def test_refusals(unlabelled, model, task, message):
    with pytest.raises(ValueError, match=message):
        torchgeo('fit', *config(with_unlabelled() if unlabelled else town(), model, task=task))


def test_with_aio2():
    torchgeo(
        'fit',
        *config(with_unlabelled(), {'cct': {'decoders': {'dropout': 2}}, 'trigger': 1}, None, {}),
    )
    assert min(logged('train_consistency')) > 0
    assert AIO2Segmentation.load_from_checkpoint(last_checkpoint()).o2c_active


def test_weak_labels_teach_the_classifier():
    data = with_unlabelled() | {
        'unlabelled_images': 'more',
        'weak_labels': 'tags.csv',
        'length': 120,
    }
    for name in 'bc':
        raster(
            f'more/{name}.tif', picture() % 160, AWAY @ Affine.translation(96 * (ord(name) - 97), 0)
        )
    Path('tags.csv').write_text('image;tags\na;Object\nb;\n')
    torchgeo('fit', *config(data, {'lr': 0.01, 'num_filters': 8}, task=CCT))
    losses = logged('train_tag_loss')
    assert np.mean(losses[-10:]) < 0.5 * np.mean(losses[:10])


class Watched(CCTSegmentation):
    def training_step(self, batch, batch_idx):
        assert 0.5 < batch['unlabelled']['image'].max() <= 1.01
        return super().training_step(batch, batch_idx)


def test_a_stock_module_pairs_with_unlabelled_imagery():
    stock = landcover_ai()
    labelled = {'class_path': stock['source'], **stock['data']}
    config(
        with_unlabelled(),
        {'task': 'multiclass', 'num_classes': 5},
        task='tests.tasks.test_cct.Watched',
    )
    text = yaml.safe_load(Path('config.yaml').read_text())
    text['data'] = {
        'class_path': 'torchgeo_aio2.WithUnlabelled',
        'init_args': {'labelled': labelled, 'unlabelled_images': 'more', 'patch_size': 64},
    }
    Path('config.yaml').write_text(yaml.safe_dump(text))
    torchgeo('fit', '--config', 'config.yaml')
    assert len(logged('train_consistency')) == 4


def domains_config():
    size = {'patch_size': 32, 'batch_size': 2, 'length': 8}
    cover = {
        'images': raster('five.tif', picture(bands=5)),
        'labels': raster('cover.tif', burnt(MAPPED) + burnt(HOUSES)),
    }
    data = {
        'houses': with_unlabelled() | size | {'test_labels': vector('all.gpkg', HOUSES)},
        'cover': cover | size | {'unlabelled_images': 'five.tif', 'test_labels': 'cover.tif'},
    }
    arguments = config()
    text = yaml.safe_load(Path('config.yaml').read_text())
    model = {'domains': {'houses': {'task': 'binary'}, 'cover': {}}, 'shared': {'model': 'fcn'}}
    text['model'] = {'class_path': 'torchgeo_aio2.MultiDomainCCTSegmentation', 'init_args': model}
    text['data'] = {
        'class_path': 'torchgeo_aio2.DomainsDataModule',
        'init_args': {
            'domains': {
                name: {'class_path': 'torchgeo_aio2.SceneDataModule', 'init_args': own}
                for name, own in data.items()
            }
        },
    }
    Path('config.yaml').write_text(yaml.safe_dump(text))
    return arguments


def test_domains_share_an_encoder_and_have_their_own_metrics_and_predictions():
    arguments = domains_config()
    torchgeo('fit', *arguments)
    assert len(set(logged('houses/train_loss'))) == len(set(logged('cover/train_loss'))) == 4
    assert len(logged('cover/val_ClasswiseJaccardIndex_2')) == len(logged('houses/val_loss')) == 2
    task = MultiDomainCCTSegmentation.load_from_checkpoint(
        last_checkpoint(), 'cpu', weights_only=True
    )
    houses, cover = (task.domains[name].model for name in ('houses', 'cover'))
    assert houses.backbone[2].weight is cover.backbone[2].weight
    pairs = zip(houses.named_parameters(), cover.parameters(), strict=True)
    shared = {name.rpartition('.')[0] for (name, own), other in pairs if own is other}
    assert shared == {'backbone.0', 'backbone.2', 'backbone.4'}  # Of the first, only the bias fits.
    assert not torch.equal(houses.backbone[8].weight, cover.backbone[8].weight)
    assert task(torch.zeros(1, 5, 8, 8), 'cover').shape[1] == 3
    torchgeo('test', *arguments, '--ckpt_path', last_checkpoint())
    assert len(logged('cover/test_loss')) == len(logged('houses/test_OverallRecall')) == 1
    torchgeo('predict', *arguments, '--ckpt_path', last_checkpoint())
    for path, count in (('houses/image', 1), ('cover/five', 3)):
        with rasterio.open(f'run/version_2/predictions/{path}_probabilities.tif') as file:
            assert file.count == count


def test_domains_keep_a_default_network_that_their_arguments_do_not_name():
    arguments = [*domains_config(), '--model.shared={"model": null}']
    torchgeo('fit', *arguments)
    torchgeo('fit', *arguments, '--ckpt_path', last_checkpoint(), '--trainer.max_epochs=3')
    assert Predictor.from_checkpoint(last_checkpoint(), domain='cover').network.encoder.frozen

    checkpoint = saved()  # In format 1, no name meant TorchGeo's default.
    checkpoint['hyper_parameters']['shared'] = None
    for name in ('model', 'backbone', 'freeze_backbone', 'lr'):
        del checkpoint['torchgeo_aio2']['data']['cover'][name]
    old = task_arguments(checkpoint, 'cover')
    assert (old['model'], old['backbone'], old['lr']) == ('unet', 'resnet50', 0.001)
