# The rows for one `peer`. The files are what stf and that peer have printed, and the simulated driver's
# SIM_COUNTS for one launch and for two. There a line is the name of a call, or a kernel that has run:
# its name, registers, bytes of stack, instructions of all warps, and bytes in flight.
BEGIN { FS = OFS = "\t" }

FNR == 1 { sign = ++file == 3 ? -1 : 1 }

file == 1 && $3 == "elements" { elements = $4 }
file == 2 && $3 == "checksum" { workload = "sass-" substr($1, 5); checksum = $4 }
file <= 2 { next }

# These give the GPU work. How often events are recorded and waited for depends on the host's timing.
NF == 1 && /Launch|Memset|Memcpy|Alloc|Free/ { calls += sign }

NF == 5 {
  kernel = $1 FS $2 FS $3
  instructions[kernel] += sign * $4
  if ($5 > in_flight[kernel]) in_flight[kernel] = $5
}

# Registers and bytes in flight are those of the kernel with the most instructions.
END {
  for (kernel in instructions) {
    if (instructions[kernel] <= 0) continue
    split(kernel, part)
    total += instructions[kernel]
    if (part[3] > stack) stack = part[3]
    if (instructions[kernel] > most) { most = instructions[kernel]; registers = part[2]; bytes = in_flight[kernel] }
  }
  print workload, peer, "registers", registers, "count"
  print workload, peer, "stack", stack + 0, "bytes"
  print workload, peer, "instructions", sprintf("%.4g", 32 * total / elements), "count"
  print workload, peer, "in-flight", bytes + 0, "bytes"
  print workload, peer, "driver-calls", calls, "count"
  print workload, peer, "checksum", checksum, "hex"
}
