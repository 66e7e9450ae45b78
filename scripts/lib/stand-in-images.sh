# shellcheck shell=bash
# Stand-ins for Terminal-Bench's base images, for an engine that cannot pull them.

STAND_IN_IMAGE=slotpool-stand-in:1

# need_stand_ins DOCKERFILE...: the stand-in holds a real image's name only until the script ends.
need_stand_ins() {
  local image
  while read -r image; do
    if { has_image "$image" && ! is_stand_in "$image"; } || pull_image "$image"; then continue; fi
    say "Cannot pull $image: using a stand-in made from $BASE_IMAGE."
    quietly docker build --force-rm --tag "$STAND_IN_IMAGE" --build-arg "BASE_IMAGE=$BASE_IMAGE" \
      "$ROOT/test/opt-in/stand-in" || die "Cannot build $STAND_IN_IMAGE."
    docker tag "$STAND_IN_IMAGE" "$image"
    on_exit quietly docker image rm "$image"
  done < <(awk 'toupper($1) == "FROM" && $2 ~ /\/t-bench\// { print $2 }' "$@" | tr -d '\r' | sort -u)
}

# A killed run leaves the name in place.
is_stand_in() {
  [[ $(docker image inspect --format '{{.Config.Labels}}' "$1") == *slotpool.stand-in:* ]]
}
