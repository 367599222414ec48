FROM python:3.11-slim
ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore SKILLWARD_HOME=/var/lib/skillward

# For search by meaning, build with: --build-arg REQUIREMENTS=requirements-semantic.txt
ARG REQUIREMENTS=requirements.txt
COPY $REQUIREMENTS /src/requirements.txt
RUN pip install -r /src/requirements.txt
COPY . /src
RUN pip install --no-deps /src && rm -r /src \
    && useradd --uid 10001 --no-create-home --home-dir "$SKILLWARD_HOME" skillward \
    && install -d -m 0700 -o skillward -g skillward "$SKILLWARD_HOME"

USER 10001
WORKDIR /var/lib/skillward
VOLUME /var/lib/skillward
EXPOSE 8000
ENTRYPOINT ["skillward"]
CMD ["up", "--host", "0.0.0.0"]
