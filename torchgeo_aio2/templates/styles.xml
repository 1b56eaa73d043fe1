{# The styles of both vector layers. A project ignores a GeoPackage's own, so it repeats them. #}
{% macro symbol(name, rgb, opacity, width) %}
<symbol name="{{ name }}" type="fill" alpha="1">
  <layer class="SimpleFill" enabled="1">
    <Option type="Map">
      <Option name="color" type="QString" value="{{ rgb }},{{ opacity }}"/>
      <Option name="outline_color" type="QString" value="{{ rgb }},255"/>
      <Option name="outline_width" type="QString" value="{{ width }}"/>
      <Option name="outline_width_unit" type="QString" value="MM"/>
      <Option name="style" type="QString" value="solid"/>
    </Option>
  </layer>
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

{% macro labels() %}
<renderer-v2 type="singleSymbol"><symbols>{{ symbol(0, '0,170,255', 50, 0.3) }}</symbols></renderer-v2>
{% endmacro %}

{% macro additions(verdicts, class_names, defaults) %}
<renderer-v2 type="categorizedSymbol" attr="verdict">
  <categories>
    {% for verdict in verdicts %}
    <category symbol="{{ loop.index0 }}" value="{{ verdict }}" label="{{ verdict }}" render="true"/>
    {% endfor %}
    <category symbol="other" value="" label="other" render="true"/>
  </categories>
  <symbols>
    {% for rgb, _ in verdicts.values() %}{{ symbol(loop.index0, rgb, 40, 0.6) }}{% endfor %}
    {{ symbol("other", "255,255,255", 40, 0.6) }}
  </symbols>
</renderer-v2>
<fieldConfiguration>{{ choice('verdict', verdicts) }}{{ choice('class_name', class_names) }}</fieldConfiguration>
<defaults>
  {% for field, expression in defaults.items() %}
  <default field="{{ field }}" expression="{{ expression }}" applyOnUpdate="{{ (field == 'class_id') | int }}"/>
  {% endfor %}
</defaults>
{# Otherwise the new half of a split would take the default verdict, accept. #}
<splitPolicies>
  {% for field in ('uid', 'class_id', 'class_name', 'score', 'source', 'verdict', 'note', 'flags') %}
  <policy field="{{ field }}" policy="Duplicate"/>
  {% endfor %}
</splitPolicies>
<editable>
  {% for field in ('fid', 'uid', 'class_id', 'score', 'area_m2') %}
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
    {% for field in ('verdict', 'score', 'flags', 'class_name', 'area_m2', 'note', 'source', 'uid') %}
    <column type="field" name="{{ field }}" width="-1" hidden="0"/>
    {% endfor %}
  </columns>
</attributetableconfig>
<previewExpression>concat("class_name", ' ', round("score", 2))</previewExpression>
{% endmacro %}
