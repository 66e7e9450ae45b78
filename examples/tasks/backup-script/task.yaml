instruction: |-
  `/app/backup.sh SOURCE ARCHIVE` should write a gzipped tar of everything in the folder SOURCE,
  named relative to that folder, leaving out files that end in `.tmp`. If SOURCE does not exist, it
  should exit with an error and write no archive.

  At present it does not even start, and people say that it used to lose files. Mend it.
difficulty: easy
category: shell
parser_name: pytest
max_agent_timeout_sec: 600
max_test_timeout_sec: 120
