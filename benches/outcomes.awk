# Sums up the programs of a run of the GPU bundle, and fails if one of them did. Its rows are
# `step group name outcome seconds reason`, and each group of a step gets one line.
BEGIN {
  FS = "\t"
  kinds = split("passed,skipped,failed,timed out,cut short,not started", kind, ",")
  most_named = 10
}

{
  group = $1 ($2 == $1 ? "" : " " $2)
  if (!(group in seconds)) groups[++group_count] = group
  seconds[group] += $5
  count[group, $4]++
  if ($6 != "") reason[group] = ": " $6
}

$4 ~ /^(failed|timed out|cut short)$/ {
  if (++failures <= most_named) named[failures] = toupper($4) ": " group ($3 == "" ? "" : " " $3)
}

$4 == "not started" { unfinished++ }

END {
  for (g = 1; g <= group_count; g++) {
    group = groups[g]
    text = ""
    for (k = 1; k <= kinds; k++)
      if ((group, kind[k]) in count) text = text (text == "" ? "" : ", ") count[group, kind[k]] " " kind[k]
    printf "%-22s %4d s  %s%s\n", group, seconds[group], text, reason[group]
  }
  for (at = 1; at <= failures && at <= most_named; at++) print named[at]
  if (failures > most_named) print "and " failures - most_named " more, which the logs name"
  if (unfinished) print "OUT OF TIME: " unfinished " programs did not start; run their steps alone"
  exit failures + unfinished > 0
}
