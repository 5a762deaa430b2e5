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
  {{- $files = append (without $files "manifests/request-crd.yaml") "definitions/provisioningrequests.yaml" }}
{{- end }}
{{- if .Values.providers.clusterApi }}
  {{- $files = append $files "manifests/cluster-api/rbac.yaml" }}
{{- end }}
{{- if .Values.providers.simulated }}
  {{- $files = append $files "manifests/simulated/rbac.yaml" }}
{{- end }}

{{- /* Helm keeps its own record in the namespace, which must therefore exist already. */}}
{{- $leftOut := list "Namespace" }}
{{- /* An upgrade with --reuse-values lacks this value, and must get the policies too. */}}
{{- if eq (toString .Values.admissionPolicies) "false" }}
  {{- $leftOut = concat $leftOut (list "ValidatingAdmissionPolicy" "ValidatingAdmissionPolicyBinding") }}
{{- end }}

{{- /* A new name restarts the pods when the config changes. Muster follows capacity.limits without that. */}}
{{- $config := .Files.Get "manifests/config.yaml" | fromYaml }}
{{- include "muster.merge" (dict "into" $config "from" .Values.config) }}
{{- $fixed := set (deepCopy $config) "capacity" (omit ($config.capacity | default dict) "limits") }}
{{- $configName := printf "muster-%s" (toYaml $fixed | sha256sum | trunc 10) }}
{{- $config = toYaml $config }}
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
  {{- include "muster.merge" (dict "into" $object.spec "from" (dict "replicas" $.Values.replicas)) }}
  {{- $_ := set $container "image" $.Values.image }}
  {{- $_ := set (first $pod.volumes).configMap "name" $configName }}
  {{- with $.Values.imagePullSecrets }}{{ $_ := set $pod "imagePullSecrets" . }}{{ end }}
  {{- $changes := deepCopy ($.Values.container | default dict) }}
  {{- /* In one list, so that a flag that may be repeated can be in both. */}}
  {{- $_ := set $changes "args" (concat ($changes.args | default list) ($.Values.extraArgs | default list)) }}
  {{- include "muster.merge" (dict "into" $container "from" $changes) }}
  {{- include "muster.merge" (dict "into" $pod "from" $.Values.pod) }}
{{- end }}

{{- if not (has $object.kind $leftOut) }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
