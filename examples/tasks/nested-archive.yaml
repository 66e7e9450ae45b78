name: nested-archive
description: |
  /data/parcel is a text file that was packed and encoded several times over. Unwrap it, and write
  the locker number that it gives, exactly as it is written there, to /data/answer.txt.
image: slotpool-base:1
setup: |
  mkdir -p /data
  cd /data
  echo "Your parcel is in locker 0417" | gzip > note
  tar -c note | base64 | gzip > parcel
  rm note
run_tests: cat /data/answer.txt
expected_output: 0417
solution: |
  zcat < /data/parcel | base64 -d | tar -xO | zcat | grep -o '[0-9]*$' > /data/answer.txt
