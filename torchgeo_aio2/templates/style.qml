{% import 'styles.xml' as styles %}
<!DOCTYPE qgis PUBLIC 'http://mrcc.com/qgis.dtd' 'SYSTEM'>
<qgis version="3.22.0" styleCategories="AllStyleCategories" readOnly="{{ (layer == 'labels') | int }}">
{{ styles.labels() if layer == 'labels' else styles.additions(verdicts, class_names, defaults) }}
</qgis>
