# Draws the `ratio-to-` rows of benches/run as an SVG: a dot for the best peer of each family.
BEGIN {
  FS = "\t"
  kinds = split("Halide ISPC OpenMP PoCL StarPU Rust", families, " ")
  split("#000000 #e6ab02 #0072b2 #d55e00 #009e73 #8b5fbf", colours, " ")
  split("^halide ^ispc ^(lib|openmp) ^pocl ^starpu ^(rayon|sequential)", patterns, " ")
  least = 0.01; most = 4; left = 130; right = 690; top = 70; pitch = 22
}

$3 ~ /^ratio-to-/ && $1 !~ /^(metg50|launch-queued|chain-5M)$/ {
  peer = substr($3, 10)
  for (family = 1; family <= kinds; family++) {
    if (peer !~ patterns[family] || (families[family] == "Rust" && $1 !~ /^cg/)) continue
    if (!($1 in line)) line[workloads[++count] = $1] = count
    if ($4 + 0 > ratios[$1, family] + 0) ratios[$1, family] = $4
  }
}

function across(ratio) { return left + (right - left) * log(ratio / least) / log(most / least) }

function text(x, y, anchor, words) {
  printf "<text x=\"%d\" y=\"%d\" text-anchor=\"%s\">%s</text>\n", x, y, anchor, words
}

function rule(x1, y1, x2, y2, colour) {
  printf "<path d=\"M%d %dL%d %d\" stroke=\"%s\"/>\n", x1, y1, x2, y2, colour
}

function dot(x, y, family) {
  printf "<circle cx=\"%d\" cy=\"%d\" r=\"5\" fill=\"%s\"/>\n", x, y, colours[family]
}

END {
  bottom = top + pitch * (count + 0.5)
  printf "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 720 %d\"", bottom + 30
  print " font-family=\"sans-serif\" font-size=\"13\">"
  print "<rect width=\"100%\" height=\"100%\" fill=\"white\"/>"
  text(left, 24, "start", "Time of stf over that of the best peer of each kind; left of 1 is faster")
  for (family = 1; family <= kinds; family++) {
    dot(left + 90 * family - 85, 46, family)
    text(left + 90 * family - 74, 50, "start", families[family])
  }
  ticks = split("0.01 0.03 0.1 0.3 1 3", tick, " ")
  for (at = 1; at <= ticks; at++) {
    rule(across(tick[at]), top, across(tick[at]), bottom, tick[at] == 1 ? "black" : "#ccc")
    text(across(tick[at]), bottom + 18, "middle", tick[at])
  }
  for (at = 1; at <= count; at++) {
    y = top + pitch * at
    rule(left, y, right, y, "#eee")
    text(left - 12, y + 4, "end", workloads[at])
    for (family = 1; family <= kinds; family++)
      if (ratios[workloads[at], family]) dot(across(ratios[workloads[at], family]), y, family)
  }
  print "</svg>"
}
