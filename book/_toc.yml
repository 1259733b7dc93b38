format: jb-book
root: index
parts:
  - caption: Chapters
    chapters:
      - file: 01_cbm_and_cem
      - file: 02_sscbm
      - file: 03_hecrl
      - file: 04_hidp
      - file: 05_procosa
      - file: 06_intervention
      - file: 07_training
      - file: 08_trust
      - file: 09_claims
      - file: 10_recipe
      - file: 11_leakage
      - file: 12_readers_and_clinics
      - file: 13_your_own_data
      - file: 14_wider_field
  - caption: Reference
    chapters:
      - file: reference/glossary
      - file: reference/tables
      - file: reference/cli
      - file: reference/expert
      - file: reference/study
      - file: reference/api
      - file: reference/package
      - file: reference/equations
      - file: reference/priors
      - file: reference/source
      - file: reference/new_method
      - file: reference/speed
      - file: reference/sweeps
      - file: reference/status
      - file: reference/changelog
      - file: reference/bibliography
  # build.py copies these in from the repository's data_cards folder.
  - caption: Data cards
    chapters:
      - file: data_cards/phantom
      - file: data_cards/varied_phantom
      - file: data_cards/breast
      - file: data_cards/bus_uclm
      - file: data_cards/lidc
      - file: data_cards/wbcatt
      - file: data_cards/derm7pt
      - file: data_cards/skincon
      - file: data_cards/cub
      - file: data_cards/awa2
      - file: data_cards/pas
