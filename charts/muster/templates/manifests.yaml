{{- /*
The chart has no copy of any manifest. It reads the files that the kustomizations name, through the
links beside Chart.yaml, and changes only what the values ask for.
*/}}
{{- $kustomization := .Files.Get "manifests/kustomization.yaml" | fromYaml }}
{{- $labels := (first $kustomization.labels).pairs }}

{{- $files := list }}
{{- range (.Files.Get "definitions/Kustomization" | fromYaml).resources }}
  {{- $files = append $files (print "definitions/" .) }}
{{- end }}
{{- range without $kustomization.resources "../crds" }}
  {{- $files = append $files (print "manifests/" .) }}
{{- end }}
{{- if .Values.provisioningRequestCRD }}
  {{- $files = append $files "definitions/provisioningrequests.yaml" }}
{{- end }}
{{- if .Values.providers.clusterApi }}
  {{- $files = append $files "manifests/cluster-api/rbac.yaml" }}
{{- end }}
{{- if not .Values.providers.simulated }}
  {{- $files = without $files "manifests/rbac-simulated.yaml" }}
{{- end }}

{{- /* As with kustomize, a new name restarts the pods when the config changes. */}}
{{- $config := mergeOverwrite (.Files.Get "manifests/config.yaml" | fromYaml) .Values.config | toYaml }}
{{- $configName := printf "muster-%s" (sha256sum $config | trunc 10) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $configName }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $labels }}
data:
  config.yaml: {{ toJson $config }}

{{- range $file := $files }}
{{- $text := $.Files.Get $file | required (print "the chart lacks " $file) }}
{{- range splitList "\n---\n" (replace "muster-system" (quote $.Release.Namespace) $text) }}
{{- $object := fromYaml . }}
{{- $_ := merge $object.metadata (dict "labels" (deepCopy $labels)) }}

{{- if eq $object.kind "CustomResourceDefinition" }}
  {{- /* Deleting a definition would delete every object of its kind. */}}
  {{- $_ := merge $object.metadata (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
{{- else if eq $object.kind "Deployment" }}
  {{- $pod := $object.spec.template.spec }}
  {{- $container := first $pod.containers }}
  {{- $_ := set $object.spec "replicas" $.Values.replicas }}
  {{- $_ := set $container "image" $.Values.image }}
  {{- $_ := set $container "args" (concat $container.args $.Values.extraArgs) }}
  {{- $_ := set (first $pod.volumes).configMap "name" $configName }}
  {{- with $.Values.imagePullSecrets }}{{ $_ := set $pod "imagePullSecrets" . }}{{ end }}
  {{- $_ := mergeOverwrite $container $.Values.container }}
  {{- $_ := mergeOverwrite $pod $.Values.pod }}
{{- end }}

{{- /* Helm keeps its own record in the namespace, which must therefore exist already. */}}
{{- if ne $object.kind "Namespace" }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
