{% import 'styles.xml' as styles %}
<!DOCTYPE qgis PUBLIC 'http://mrcc.com/qgis.dtd' 'SYSTEM'>
<qgis version="3.22.0" styleCategories="AllStyleCategories" labelsEnabled="{{ (layer == 'labels') | int }}" readOnly="{{ (layer == 'labels') | int }}">
{{ styles.style(layer, values) }}
</qgis>
