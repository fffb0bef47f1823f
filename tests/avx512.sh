#!/usr/bin/env bash
# Compares machine code with the portable kernels on two emulated processors with AVX-512: Skylake,
# and Tiger Lake, which also has VNNI. KEYFOLD_PROGRAMS picks the random programs (0..150).
# It needs Debian's bochs, bochs-term, bochsbios, vgabios, isolinux, syslinux-common, xorriso, cpio and
# busybox-static. The argument is a Linux kernel, such as that of linux-image-cloud-amd64.
set -euo pipefail
kernel=$(realpath "${1:?usage: tests/avx512.sh VMLINUZ}")
cd "$(dirname "$0")/.."
# Bochs 2.7 refuses some valid gathers, which only the compiler's own code has.
program=$(cargo rustc -p keyfold-kernels --lib --profile test --message-format json -- \
  -C target-feature=+prefer-no-gather | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir -p root/bin root/proc disc/isolinux
cp /bin/busybox root/bin
cp "$program" root/tests
ldd "$program" | grep -o '/[^ ]*' | xargs cp --parents --dereference --target-directory root
cat >root/init <<END
#!/bin/busybox sh
/bin/busybox mount -t proc proc /proc
KEYFOLD_PROGRAMS=${KEYFOLD_PROGRAMS:-0..150} /tests machine_code --nocapture
/bin/busybox sleep 1
/bin/busybox poweroff -f
END
chmod +x root/init
(cd root && find . | cpio --quiet --create --format newc) >disc/initrd
cp "$kernel" disc/linux
cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 disc/isolinux
# The cleared features are those that Linux may find inconsistent in Bochs.
cat >disc/isolinux/isolinux.cfg <<END
default linux
label linux
kernel /linux
append initrd=/initrd console=ttyS0,115200 quiet mitigations=off clearcpuid=xsaves,xsavec,pku,fsrm cryptomgr.notests
END
xorriso -as mkisofs -quiet -o disc.iso -b isolinux/isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table disc

echo continue >debugger
for processor in corei7_skylake_x tigerlake; do
  cat >settings <<END
megs: 768
cpu: model=$processor, ips=200000000
romimage: file=/usr/share/bochs/BIOS-bochs-latest
vgaromimage: file=/usr/share/bochs/VGABIOS-lgpl-latest
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
display_library: term
com1: enabled=1, mode=file, dev=$processor.txt
sound: driver=dummy
END
  # Bochs wants a terminal, and counts powering off as an error.
  TERM=xterm script -qc "bochs -q -f settings -rc debugger" /dev/null </dev/null >/dev/null || true
  echo "== $processor"
  cat "$processor.txt"
  grep -q 'Avx512.*steps were machine code' "$processor.txt"
  grep -q '^test result: ok' "$processor.txt"
done
