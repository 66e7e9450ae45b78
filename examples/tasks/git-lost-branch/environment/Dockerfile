FROM slotpool-base:1
COPY make-repository.sh /tmp/
RUN /tmp/make-repository.sh && rm /tmp/make-repository.sh
WORKDIR /app/shop
