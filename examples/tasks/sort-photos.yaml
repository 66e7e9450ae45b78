description: |
  The photos in /data/photos are named like IMG_20240131_beach.jpg, though some endings are in
  capitals. Move each one into a folder for its year and month, such as /data/photos/2024/01/,
  keeping its name. Leave other files where they are.
image: slotpool-base:1
setup: |
  mkdir -p /data/photos
  cd /data/photos
  touch IMG_20231224_tree.jpg IMG_20240131_beach.jpg "IMG_20240105_first snow.JPG"
  touch IMG_20240620_hike.jpg IMG_20240620_route.gpx
run_tests: |
  cd /data/photos && find . -type f | LC_ALL=C sort
expected_output: |
  ./2023/12/IMG_20231224_tree.jpg
  ./2024/01/IMG_20240105_first snow.JPG
  ./2024/01/IMG_20240131_beach.jpg
  ./2024/06/IMG_20240620_hike.jpg
  ./IMG_20240620_route.gpx
solution: |
  cd /data/photos
  for photo in IMG_*.jpg IMG_*.JPG; do
    folder=$(echo "$photo" | sed -E 's|IMG_(....)(..).*|\1/\2|')
    mkdir -p "$folder"
    mv "$photo" "$folder"
  done
