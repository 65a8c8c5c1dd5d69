# yaml-language-server: $schema=../schema/claims.json
publication: Holland et al., J Pathol Inform 11:5 (2020)
kind: replication
note: The paper's images are not public, so these runs learn on LC25000 and test on Kather.
tolerance: 0.05
claims:
  - {number: "colon-sweep-paper/results/torchvision-resnet50:1000:internal test/acc", value: 0.988, source: Figure 2}
  - {number: "colon-sweep-paper/results/torchvision-squeezenet1_1:500:internal test/acc", value: 0.969, source: Figure 2}
  - {number: "colon-sweep-paper/results/torchvision-resnet50:200:kather/acc", value: 0.98, source: Figure 3}
  - {number: "colon-sweep-paper/results/torchvision-alexnet:100:kather/acc", value: 0.921, source: Figure 3}
  - {number: "colon-sweep-paper/results/torchvision-squeezenet1_1:10:kather/acc", value: 0.804, source: Figure 3}
  - {number: "colon-sweep-paper/correlation/all/r2", value: 0.08, source: Figure 4}
  - {number: "colon-sweep-paper/correlation/torchvision-resnet50/r2", value: 0.3, source: Figure 4}
  - {number: "colon-sweep-paper/correlation/torchvision-alexnet/r2", value: 0.05, source: Figure 4}
  - {number: "colon-sweep-paper/correlation/torchvision-squeezenet1_1/r2", value: 0.05, source: Figure 4}
  # The Results give 52% for prostate and 54% for breast; the Discussion has them the other way round.
  - {number: "colon-off-target-paper/results/torchvision-resnet50:200:prostate/acc", value: 0.52, source: Results}
  - {number: "colon-off-target-paper/results/torchvision-resnet50:200:breast/acc", value: 0.54, source: Results}
