name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}

defaults:
  run:
    shell: bash

jobs:
  # Apart from publishing, so that no npm package runs with the right to push or sign.
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 24
          package-manager-cache: false
      - name: Check that the versions agree
        id: versions
        run: |
          package=$(node -p 'require("./package.json").version')
          chart=$(sed -n 's/^version: //p' charts/modelpin/Chart.yaml)
          app=$(sed -n 's/^appVersion: //p' charts/modelpin/Chart.yaml)
          if [[ $GITHUB_REF_NAME != "v$package" || $chart != "$package" || $app != "$package" ]]; then
            echo "::error::The versions differ: tag $GITHUB_REF_NAME, package $package, chart $chart, appVersion $app"
            exit 1
          fi
      - run: npm test
      - run: npm run build
      # A scan of the image cannot see the packages inside the bundles.
      # package.json has them among the development tools, and the build says which they are.
      - name: List the bundled packages
        id: sbom
        run: |
          node --eval '
            const { devDependencies, ...manifest } = require("./package.json");
            const bundled = require("./dist/bundled.json");
            const entries = Object.entries(devDependencies).filter(([name]) => bundled.includes(name));
            fs.writeFileSync("package.json", JSON.stringify({ ...manifest, dependencies: Object.fromEntries(entries) }));
          '
          npm prune --package-lock-only --offline --ignore-scripts --no-audit
          npm sbom --package-lock-only --sbom-format spdx > sbom.spdx.json
      - uses: actions/upload-artifact@v4
        with:
          name: build
          path: |
            dist/
            sbom.spdx.json
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
      packages: write
      # For cosign, which signs as this workflow and needs no key.
      id-token: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          name: build
      - uses: docker/setup-buildx-action@v3
      - uses: sigstore/cosign-installer@v3
      - uses: azure/setup-helm@v4
        with:
          version: v3.19.0
      - name: Package the chart, with this repository's image as its default
        id: package
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}"
          sed -i -e '/^  # Required: no image is published/d' \
            -e "s|^  repository: \"\"$|  repository: $image|" charts/modelpin/values.yaml
          helm package charts/modelpin
          printf 'IMAGE=%s\nVERSION=%s\n' "$image" "${GITHUB_REF_NAME#v}" >> "$GITHUB_ENV"
      - name: Log in to the registry
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
      - name: Publish and sign the image
        run: |
          docker buildx build --platform linux/amd64,linux/arm64 --tag "$IMAGE:$VERSION" --push --sbom=true \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --metadata-file "$RUNNER_TEMP/image.json" .
          digest=$(jq --exit-status --raw-output '."containerimage.digest"' "$RUNNER_TEMP/image.json")
          cosign sign --yes --recursive "$IMAGE@$digest"
          cosign attest --yes --type spdxjson --predicate sbom.spdx.json "$IMAGE@$digest"
      # Last, so that no published chart names an image that is missing.
      - name: Publish and sign the chart
        run: |
          helm push "modelpin-$VERSION.tgz" "oci://$IMAGE/charts" 2>&1 | tee "$RUNNER_TEMP/chart.log"
          digest=$(sed -n 's/^Digest: //p' "$RUNNER_TEMP/chart.log")
          cosign sign --yes "$IMAGE/charts/modelpin@$digest"
