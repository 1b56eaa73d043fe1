"""Reviews a project in real, headless QGIS, and prints what it saw. QGIS's own Python runs it.

It stops once with the layer open, until a line arrives on standard input.
"""

import json
import sys

from qgis.core import (
    QgsApplication,
    QgsExpression,
    QgsExpressionContext,
    QgsExpressionContextUtils,
    QgsFeatureRequest,
    QgsGeometry,
    QgsMapRendererSequentialJob,
    QgsMapSettings,
    QgsPointXY,
    QgsProject,
    QgsVectorLayer,
    QgsVectorLayerUtils,
)
from qgis.PyQt.QtCore import QSize


def context(layer):
    return QgsExpressionContext(QgsExpressionContextUtils.globalProjectLayerScopes(layer))


def press(layer, name, feature):
    """Run a button's code as the desktop does, and return the object that it moves on to."""
    (action,) = (action for action in layer.actions().actions('Feature') if action.name() == name)
    scope = context(layer)
    scope.setFeature(feature)
    exec(QgsExpression.replaceExpressionText(action.command(), scope), {})
    return next(layer.getSelectedFeatures(), None)


def render(project, extent, path):
    settings = QgsMapSettings()
    settings.setLayers(project.layerTreeRoot().checkedLayers())
    settings.setDestinationCrs(project.crs())
    settings.setExtent(extent)
    settings.setOutputSize(QSize(768, 768))
    job = QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    job.renderedImage().save(path)


def review(path, drawing, name):
    project = QgsProject.instance()
    project.read(path)
    shown = project.layerTreeRoot().checkedLayers()
    layer, imagery = (next(each for each in shown if each.name() == n) for n in (name, 'imagery'))
    alone = QgsVectorLayer(path.replace('.qgs', '.gpkg') + '|layername=additions')
    widget = layer.editorWidgetSetup(layer.fields().indexOf('class_name'))
    seen = {
        'layers': sorted((each.name(), each.isValid()) for each in project.mapLayers().values()),
        'crs': project.crs().authid(),
        'count': layer.featureCount(),
        'styles': [
            [
                each.renderer().type(),
                each.attributeTableConfig().sortExpression(),
                len(each.actions().actions()),
            ]
            for each in (layer, alone)
        ],
        'classes': [name for entry in widget.config()['map'] for name in entry],
    }
    render(project, imagery.extent(), 'before.png')

    feature = next(layer.getFeatures(QgsFeatureRequest().addOrderBy('score', False)))
    seen['order'] = [feature['uid']]
    for name in ('Accept', 'Reject', 'Unsure'):
        feature = press(layer, name, feature)
        seen['order'].append(feature['uid'])
    layer.removeSelection()
    layer.startEditing()
    box = feature.geometry().boundingBox().buffered(0.1)
    layer.splitFeatures([QgsPointXY(box.center().x(), y) for y in (box.yMinimum(), box.yMaximum())])
    pending = QgsFeatureRequest().setFilterExpression("verdict = 'pending'").addOrderBy('score')
    layer.deleteFeature(next(layer.getFeatures(pending)).id())
    layer.addFeature(
        QgsVectorLayerUtils.createFeature(layer, QgsGeometry.fromWkt(drawing), {}, context(layer))
    )
    seen['saved'] = layer.commitChanges(False)
    render(project, imagery.extent(), 'after.png')
    print(json.dumps(seen), flush=True)
    sys.stdin.readline()
    project.clear()


application = QgsApplication([], False)
application.initQgis()
review(*sys.argv[1:])
application.exitQgis()
