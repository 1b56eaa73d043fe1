{# The styles of the vector layers. A project ignores a GeoPackage's own, so it repeats them. #}
{% macro options() %}
<Option type="Map">
  {% for name, value in kwargs.items() %}<Option name="{{ name }}" type="QString" value="{{ value }}"/>{% endfor %}
</Option>
{% endmacro %}

{% macro fill(rgb, opacity, width, style='solid') %}
<layer class="SimpleFill" enabled="1">
  {{ options(color='%s,%d' % (rgb, opacity), outline_color=rgb ~ ',255', outline_width=width, outline_width_unit='MM', style=style) }}
</layer>
{% endmacro %}

{% macro generated(kind, expression) %}
<layer class="GeometryGenerator" enabled="1">
  {{ options(SymbolType=kind, geometryModifier=expression, units='MapUnit') }}
  <symbol name="@0@0" type="{{ kind | lower }}" alpha="1">{{ caller() }}</symbol>
</layer>
{% endmacro %}

{# A removal is crossed out, where it lies on the imagery. #}
{% macro symbol(name, rgb, moved) %}
<symbol name="{{ name }}" type="fill" alpha="1">
  {% if moved %}{% call generated('Fill', moved) %}{{ fill(rgb, 255, 0.6, 'diagonal_x') }}{% endcall %}{% else %}{{ fill(rgb, 40, 0.6) }}{% endif %}
</symbol>
{% endmacro %}

{% macro choice(field, values) %}
<field name="{{ field }}">
  <editWidget type="ValueMap"><config><Option type="Map"><Option name="map" type="List">
    {% for value in values %}
    <Option type="Map"><Option name="{{ value }}" type="QString" value="{{ value }}"/></Option>
    {% endfor %}
  </Option></Option></config></editWidget>
</field>
{% endmacro %}

{% macro style(layer, values) %}
{{ labels(values.moved, values.unit) if layer == 'labels' else reviewed(layer == 'removals' and values.moved, values.verdicts, values.class_names, values.defaults) }}
{% endmacro %}

{# Each object is drawn where it lies on the imagery, with a line from where the map has it. #}
{% macro labels(moved, unit) %}
<renderer-v2 type="singleSymbol"><symbols><symbol name="0" type="fill" alpha="1">
  {% call generated('Fill', moved) %}{{ fill('0,170,255', 50, 0.3) }}{% endcall %}
  {% call generated('Line', 'if("dx_m" or "dy_m", make_line(centroid($geometry), centroid(%s)), null)' % moved) %}
  <layer class="SimpleLine" enabled="1">{{ options(line_color='0,255,255,255', line_width=0.5, line_width_unit='MM') }}</layer>
  {% endcall %}
</symbol></symbols></renderer-v2>
<labeling type="simple"><settings>
  <text-style isExpression="1" fontSize="8" textColor="255,255,255,255"
    fieldName="if(&quot;dx_m&quot; or &quot;dy_m&quot;, format_number(sqrt(&quot;dx_m&quot;^2 + &quot;dy_m&quot;^2), 1) || ' {{ unit }}', null)">
    <text-buffer bufferDraw="1" bufferSize="0.6" bufferColor="0,60,100,255"/>
  </text-style>
  <placement placement="0" dist="1"/>
  <rendering scaleVisibility="1" scaleMin="1" scaleMax="1500" drawLabels="1"/>
</settings></labeling>
{% endmacro %}

{# `moved` is given for removals, and is false for additions. #}
{% macro reviewed(moved, verdicts, class_names, defaults) %}
<renderer-v2 type="categorizedSymbol" attr="verdict">
  <categories>
    {% for verdict in verdicts %}
    <category symbol="{{ loop.index0 }}" value="{{ verdict }}" label="{{ verdict }}" render="true"/>
    {% endfor %}
    <category symbol="other" value="" label="other" render="true"/>
  </categories>
  <symbols>
    {% for rgb, _ in verdicts.values() %}{{ symbol(loop.index0, rgb, moved) }}{% endfor %}
    {{ symbol("other", "255,255,255", moved) }}
  </symbols>
</renderer-v2>
<fieldConfiguration>{{ choice('verdict', verdicts) }}{{ choice('class_name', class_names) }}</fieldConfiguration>
<defaults>
  {% for field, expression in defaults.items() if not moved %}
  <default field="{{ field }}" expression="{{ expression }}" applyOnUpdate="{{ (field == 'class_id') | int }}"/>
  {% endfor %}
</defaults>
{# Otherwise the new half of a split would take the default verdict, accept. #}
<splitPolicies>
  {% for field in ('uid', 'class_id', 'class_name', 'score', 'source', 'verdict', 'note', 'flags', 'sample') %}
  <policy field="{{ field }}" policy="Duplicate"/>
  {% endfor %}
</splitPolicies>
<editable>
  {% for field in ('fid', 'uid', 'class_id', 'score', 'area_m2', 'given_id', 'dx_m', 'dy_m', 'checksum', 'sample') %}
  <field name="{{ field }}" editable="0"/>
  {% endfor %}
</editable>
<attributeactions>
  {% for verdict, (_, label) in verdicts.items() if label %}
  <actionsetting id="{a102a102-0000-4000-8000-00000000000{{ loop.index }}}" type="1" name="{{ label }}" shortTitle="{{ label }}" icon="" capture="0" isEnabledOnlyWhenEditable="0"
    action="{% filter forceescape | replace('\n', '&#10;' | safe) %}{% include 'verdict_button.txt' %}{% endfilter %}">
    <actionScope id="Feature"/><actionScope id="Field"/><actionScope id="Canvas"/>
  </actionsetting>
  {% endfor %}
</attributeactions>
<attributetableconfig sortExpression="&quot;score&quot;" sortOrder="1" actionWidgetStyle="buttonList">
  <columns>
    <column type="actions" width="220" hidden="0"/>
    {% for field in ('verdict', 'score', 'given_id', 'class_name', 'note') if moved %}
    <column type="field" name="{{ field }}" width="-1" hidden="0"/>
    {% endfor %}
    {% for field in ('verdict', 'score', 'flags', 'class_name', 'area_m2', 'note', 'source', 'uid') if not moved %}
    <column type="field" name="{{ field }}" width="-1" hidden="0"/>
    {% endfor %}
  </columns>
</attributetableconfig>
<previewExpression>concat("class_name", ' ', round("score", 2))</previewExpression>
{% endmacro %}
