FROM slotpool-base:1
RUN useradd --create-home developer && install -d -o developer /app
COPY --chown=developer bookings.py /app/
WORKDIR /app
