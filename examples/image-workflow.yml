# Builds an image, prunes it and deploys it by its digest. It takes cuship from a submodule in tools/cuship.
name: deploy
on: push
env:
  APP: registry.example.com/app
jobs:
  deploy:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: true
      - run: docker login registry.example.com --username ci --password-stdin <<< "$TOKEN"
        env:
          TOKEN: ${{ secrets.REGISTRY_TOKEN }}
      - run: docker build --push --tag "$APP:build" .
      - uses: actions/cache@v4
        with:
          path: layer-cache
          key: layers-${{ github.run_id }}
          restore-keys: layers-
      - id: small
        uses: ./tools/cuship
        with:
          image: docker://${{ env.APP }}:build
          output: docker://${{ env.APP }}:small
          prune-options: --gpu L4,H100 --layer-cache layer-cache --usage usage.json --spare docker://${{ env.APP }}-spare
      - run: |
          cuship doctor "docker://$APP@$DIGEST" --gpu L4,H100 --driver 580
          kubectl set image deployment/app "app=$APP@$DIGEST"
        env:
          DIGEST: ${{ steps.small.outputs.digest }}
