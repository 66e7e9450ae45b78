# shellcheck shell=bash
# The image that the example tasks and the tests start from.

# Engines keep the image, so a change to its packages needs a new tag.
BASE_IMAGE=slotpool-base:1
BASE_PACKAGES="procps python3 python3-pytest git curl nano ca-certificates"
DEBIAN_IMAGE=debian:bookworm-slim

has_image() { docker image inspect "$1" >/dev/null 2>&1; }

pull_image() { docker pull --quiet "$1" >/dev/null 2>&1; }

need_base_image() {
  if has_image "$BASE_IMAGE" && has_image "$DEBIAN_IMAGE"; then return; fi
  with_lock base-image make_base_image
}

make_base_image() {
  if ! has_image "$BASE_IMAGE"; then
    if pull_image "$DEBIAN_IMAGE"; then build_base_image; else bootstrap_base_image; fi
  fi
  if has_image "$DEBIAN_IMAGE" || pull_image "$DEBIAN_IMAGE"; then return; fi
  say "Tagging $BASE_IMAGE as $DEBIAN_IMAGE too: short-form tasks use that image by default."
  docker tag "$BASE_IMAGE" "$DEBIAN_IMAGE"
}

build_base_image() {
  say "Building $BASE_IMAGE from $DEBIAN_IMAGE (once)..."
  quietly build_image "$BASE_IMAGE" "FROM $DEBIAN_IMAGE
RUN apt-get update && apt-get install -y --no-install-recommends $BASE_PACKAGES \
&& rm -rf /var/lib/apt/lists/*" ||
    die "Cannot build $BASE_IMAGE. Check that containers can reach Debian's packages."
}

# build_image TAG DOCKERFILE_TEXT
build_image() { printf '%s\n' "$2" | docker build --force-rm --tag "$1" -; }

# Prints nothing on a system that is not Debian, and debootstrap then uses its own default.
debian_mirror() {
  have apt-get || return 0
  apt_update
  # shellcheck disable=SC2016 # apt expands this.
  apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | awk '/^https?:/ && !seen++'
}

bootstrap_base_image() {
  is_linux_root || die "The engine cannot pull $DEBIAN_IMAGE, and making it here takes root on" \
    "Linux. Once a registry is in reach, run: docker pull $DEBIAN_IMAGE"
  PATH=$PATH:/usr/sbin:/sbin
  need_program debootstrap debootstrap
  say "No registry answers: making $BASE_IMAGE with debootstrap (once, a minute or two)..."

  local tree mirror
  mirror=$(debian_mirror)
  # Not in the cache: debootstrap fails on a path with a space, and on a nodev mount such as /tmp.
  tree=$(mktemp -d /var/tmp/slotpool-base.XXXXXX)
  on_exit rm -rf --one-file-system "$tree"
  chmod 755 "$tree"
  # In a mount namespace, so that an interrupted run leaves nothing mounted in the tree.
  quietly unshare --mount debootstrap --variant=minbase --include="${BASE_PACKAGES// /,}" \
    bookworm "$tree" ${mirror:+"$mirror"} || die "debootstrap failed, as shown above."
  rm -rf "$tree"/var/cache/apt/archives/*.deb "$tree"/var/lib/apt/lists/* \
    "$tree"/usr/share/{doc,info,locale}/*
  tar -C "$tree" --numeric-owner -c . | docker import --change 'CMD ["bash"]' \
    --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' \
    - "$BASE_IMAGE" >/dev/null
}
