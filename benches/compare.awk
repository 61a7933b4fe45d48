# Passes the rows on, fails if checksums differ, and ends with stf's ratio to each peer: the median
# of stf's rounds over the median of the peer's. A graph that is run again is compared with a plan.
# A workload named WORKLOAD@THREADS also gets its speed-up over WORKLOAD@1.
BEGIN { FS = OFS = "\t" }

{ print; fflush() }

$3 == "checksum" {
  workload = without_threads($1)
  if ((workload in checksum) && checksum[workload] != $4 "") {
    print "FAILED: " $1 ": the checksum of " $2 " differs" > "/dev/stderr"
    failed = 1
  }
  checksum[workload] = $4 ""
}

$1 != "core-to-core" && $3 ~ /^(median|granularity|peak-rss|instructions)$/ && $4 ~ /^[0-9]/ {
  key = $1 FS $2
  if (!(key in count)) order[++keys] = key
  for (at = ++count[key]; at > 1 && sorted[key, at - 1] > $4 + 0; at--) sorted[key, at] = sorted[key, at - 1]
  sorted[key, at] = $4 + 0
}

function without_threads(name) { sub(/@[0-9]+$/, "", name); return name }

function median(key) { return sorted[key, int(count[key] / 2) + 1] }

END {
  for (k = 1; k <= keys; k++) {
    split(order[k], part, FS)
    ours = part[1] FS (part[2] ~ /-rerun$/ ? "stf-replay" : "stf")
    if ((part[2] !~ /^stf/ || part[2] ~ /^stf-(one-thread|eager|unoptimised)$/) && (ours in count))
      print ours, "ratio-to-" part[2], sprintf("%.3g", median(ours) / median(order[k])), "x"
    if (part[2] == "stf-check")
      print order[k], "ratio-to-stf", sprintf("%.3g", median(order[k]) / median(ours)), "x"
    alone = without_threads(part[1]) "@1" FS part[2]
    if (alone in count && alone != order[k])
      print order[k], "speed-up", sprintf("%.3g", median(alone) / median(order[k])), "x"
  }
  exit failed
}
