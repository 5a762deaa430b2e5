{{- /*
Merges the map .from into the map .into, in place. Helm's own mergeOverwrite replaces a list whole,
and would drop what Muster needs. Here false, 0 and "" are values like any other, and null removes a
field, unless that is a list.
*/}}
{{- define "muster.merge" }}
{{- $into := .into }}
{{- range $field, $new := .from }}
  {{- $old := get $into $field }}
  {{- if kindIs "invalid" $new }}
    {{- if not (kindIs "slice" $old) }}{{ $_ := unset $into $field }}{{ end }}
  {{- else if and (kindIs "map" $old) (kindIs "map" $new) }}
    {{- include "muster.merge" (dict "into" $old "from" $new) }}
  {{- else if and (kindIs "slice" $old) (kindIs "slice" $new) }}
    {{- $how := eq $field "args" | ternary "muster.mergeArgs" "muster.mergeList" }}
    {{- include $how (dict "into" $into "field" $field "items" $new) }}
  {{- else if or (kindIs "map" $old) (kindIs "slice" $old) }}
    {{- fail (printf "the value of %s must be a %s" $field (kindIs "map" $old | ternary "map" "list")) }}
  {{- else }}
    {{- $_ := set $into $field (deepCopy $new) }}
  {{- end }}
{{- end }}
{{- end }}

{{- /* Merges each of .items into the item of the same key in the list .field of .into, or adds it. */}}
{{- define "muster.mergeList" }}
{{- $own := get .into .field }}
{{- $list := $own }}
{{- range $item := .items }}
  {{- $key := "" }}
  {{- if not (kindIs "map" $item) }}
  {{- else if eq $.field "volumeMounts" }}{{ $key = "mountPath" }}
  {{- else if hasKey $item "name" }}{{ $key = "name" }}
  {{- else if eq $.field "ports" }}{{ $key = "containerPort" }}
  {{- end }}
  {{- $match := dict }}
  {{- if $key }}
    {{- range $own }}
      {{- if eq (toJson (get . $key)) (toJson (get $item $key)) }}{{ $match = . }}{{ end }}
    {{- end }}
  {{- end }}
  {{- if $match }}
    {{- /* A volume or a variable has one source, so naming another drops the first. */}}
    {{- if and (has $.field (list "volumes" "env")) (gt (len $item) 1) }}
      {{- range keys $match }}{{ if not (hasKey $item .) }}{{ $_ := unset $match . }}{{ end }}{{ end }}
    {{- end }}
    {{- include "muster.merge" (dict "into" $match "from" $item) }}
  {{- else if not (has $item $list) }}
    {{- $list = append $list $item }}
  {{- end }}
{{- end }}
{{- $_ := set .into .field $list }}
{{- end }}

{{- /* `muster run` refuses most flags twice, so one of .items takes the place of its namesake. */}}
{{- define "muster.mergeArgs" }}
{{- $args := .into.args }}
{{- $items := toStrings .items }}
{{- if eq (toString (first $items)) (first $args) }}{{ $items = rest $items }}{{ end }}
{{- range $item := $items }}
  {{- range $args }}
    {{- if hasPrefix (print (first (splitList "=" $item)) "=") . }}{{ $args = without $args . }}{{ end }}
  {{- end }}
{{- end }}
{{- $_ := set .into "args" (concat $args $items) }}
{{- end }}
