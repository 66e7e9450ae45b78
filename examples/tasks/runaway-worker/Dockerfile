FROM slotpool-base:1
COPY jobs /opt/jobs
RUN chmod +x /opt/jobs/*.sh && touch /var/spool/export.log
WORKDIR /opt/jobs
