# Passes on the rows of its second file, and fails if one of stf's is worse than its first file allows.
BEGIN { FS = "\t" }

NR == 1 { split($0, columns); next }
NR == FNR { for (at = 4; at <= NF; at++) budget["sass-" $1, columns[at]] = $at; next }

{ print; fflush() }

$2 == "stf" && ($1, $3) in budget {
  allowed = budget[$1, $3] + 0
  if ($3 == "in-flight" ? $4 + 0 < allowed : $4 + 0 > allowed) {
    print "FAILED: " $1 ": " $3 " is " $4 ", and its budget " allowed > "/dev/stderr"
    failed = 1
  }
}

END { exit failed }
