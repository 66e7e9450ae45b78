# shellcheck shell=bash
# Stand-ins for public tasks' base images, for an engine that cannot pull them.

# Engines keep the image, so a change to it needs a new tag.
STAND_IN_IMAGE=slotpool-stand-in:3
STAND_IN_PACKAGES="python-is-python3 python3-pip python3-venv python3-setuptools python3-requests
python3-flask python3-flask-cors python3-bs4 python3-numpy python3-pandas python3-psutil python3-pil
python3-jsonschema python3-rdflib python3-git python3-sympy tmux openssl acl unzip p7zip-full jq bc
sqlite3 xxd gnupg vim dos2unix tree locales sudo file bzip2 man-db gawk"
# The CTRF plugin fails on the pytest that Debian has.
STAND_IN_WHEELS="pytest==8.4.1 pluggy==1.6.0 pygments==2.19.2 pytest-json-ctrf==0.3.5"
STAND_IN_NAMES='/t-bench/|^(ubuntu|python):'

# need_stand_ins FILE...: for the Ubuntu, Python and Terminal-Bench images that these Dockerfiles and
# Compose files name. A name that the script lends to the stand-in is taken back when it ends.
need_stand_ins() {
  local image
  while read -r image; do
    if { has_image "$image" && ! is_stand_in "$image"; } || pull_image "$image"; then continue; fi
    say "Cannot pull $image: using a stand-in made from $BASE_IMAGE."
    has_image "$STAND_IN_IMAGE" || build_stand_in
    # A name that a stand-in held already may be in use by another run.
    has_image "$image" || on_exit quietly docker image rm "$image"
    docker tag "$STAND_IN_IMAGE" "$image"
  done < <(awk 'toupper($1) == "FROM" || $1 == "image:" { print ($2 ~ /^--/ ? $3 : $2) }' "$@" |
    tr -d '\r"' | grep -E "$STAND_IN_NAMES" | grep -v '[@$]' | sort -u)
}

# A killed run leaves the name in place.
is_stand_in() {
  [[ $(docker image inspect --format '{{.Config.Labels}}' "$1") == *slotpool.stand-in:* ]]
}

# The engine has no network, so this machine downloads what the base image lacks.
build_stand_in() {
  if ! grep -qs '^VERSION_CODENAME=bookworm' /etc/os-release || ! is_linux_root; then
    die "Making $STAND_IN_IMAGE takes root on Debian 12. Use an engine that can pull images."
  fi
  say "Building $STAND_IN_IMAGE (once, a minute or two)..."
  need_scratch
  local context=$SCRATCH/stand-in
  cp -R "$ROOT/test/opt-in/stand-in" "$context"
  mkdir -p "$context/debs/partial"
  docker run --rm "$BASE_IMAGE" cat /var/lib/dpkg/status >"$SCRATCH/dpkg-status"
  apt_update
  # shellcheck disable=SC2086 # Lists of words.
  {
    quietly apt-get install --yes --download-only --no-install-recommends \
      -o "Dir::State::status=$SCRATCH/dpkg-status" -o "Dir::Cache::archives=$context/debs" \
      -o Dir::Cache::pkgcache= $STAND_IN_PACKAGES &&
      quietly python3 -m pip install --no-deps --target "$context/wheels" $STAND_IN_WHEELS &&
      quietly docker build --force-rm --tag "$STAND_IN_IMAGE" \
        --build-arg "BASE_IMAGE=$BASE_IMAGE" "$context"
  } || die "Cannot build $STAND_IN_IMAGE."
}
