FROM slotpool-base:1
WORKDIR /app
COPY backup.sh .
