{{- /* Teams that share a provider key need the owners of ids in a store that all pods see, and that outlives them. */ -}}
{{- define "trimline.requireStore" -}}
{{- $config := fromYaml .Values.config }}
{{- $firstUser := dict }}
{{- $hasRedis := regexMatch "^((rediss?|unix)://|\\$\\{\\w+(\\}$|:-(rediss?|unix)://))" (toString $config.store) }}
{{- range $name, $team := $config.teams }}
  {{- $upstream := ($team | default dict).upstream | default $config.upstream }}
  {{- if and ($team | default dict).keys (kindIs "map" $upstream) (not $hasRedis) }}
    {{- $keys := list $upstream.api_key }}
    {{- range $header, $value := $upstream.headers }}
      {{- if has (lower $header) (list "authorization" "api-key" "x-api-key" "x-goog-api-key") }}
        {{- $keys = append $keys (toString $value | splitList " " | last) }}
      {{- end }}
    {{- end }}
    {{- range compact $keys | toStrings | uniq }}
      {{- if hasKey $firstUser . }}
        {{- fail (printf "The teams %s and %s share a provider key, so config needs a Redis store: add \"store: redis://HOST:6379/0\"." (get $firstUser .) $name) }}
      {{- end }}
      {{- $_ := set $firstUser . $name }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
